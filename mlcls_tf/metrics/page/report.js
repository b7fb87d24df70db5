const collator = new Intl.Collator(undefined, { numeric: true });

// Cells with no value stay at the bottom, whichever way the column is sorted.
function compare(a, b, direction) {
  const x = a.dataset.value, y = b.dataset.value;
  if (x === undefined) return direction * collator.compare(a.textContent, b.textContent);
  return x === "" || y === "" ? (x === "") - (y === "") : direction * (x - y);
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0], column = heading.cellIndex;
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], direction)));
  });
}

document.getElementById("filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const row of document.querySelectorAll("[data-class]")) {
    row.hidden = !row.dataset.class.toLowerCase().includes(wanted);
  }
});
