// Adding, renaming and merging tags.

import { allSaved, forgetHistory } from "./answers.js";
import { byId, el, fill } from "./dom.js";
import { call, refreshStatus, shared } from "./server.js";

function open(dialog) {
  dialog.querySelectorAll("form").forEach((form) => form.reset());
  fill(dialog.querySelector(".error"));
  dialog.showModal();
}

/** Sends the form when it is submitted, and calls `then` with the tag's name as it was stored. */
function submits(form, action, bodyOf, then) {
  const dialog = form.closest("dialog");
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await allSaved();
      const { name } = await call(action, bodyOf(form.elements));
      await refreshStatus();
      dialog.close();
      document.activeElement.blur();
      then(name);
    } catch (error) {
      fill(dialog.querySelector(".error"), error.message);
    }
  };
}

export function addTag(then) {
  const bodyOf = (fields) => ({ name: fields.tag.value, description: fields.description.value });
  submits(byId("add").querySelector("form"), "add", bodyOf, then);
  open(byId("add"));
}

export function editTag(tag, then) {
  const others = shared.status.tags.filter((each) => each.name !== tag);
  const bodyOf = (fields) => ({ tag, name: fields.tag.value });
  submits(byId("rename"), "rename", bodyOf, then);
  submits(byId("merge"), "merge", bodyOf, (name) => {
    forgetHistory();
    then(name);
  });
  fill(byId("edit-title"), "Edit ", el("bdi", {}, tag));
  fill(byId("merge").elements.tag, el("option", { value: "" }, "Choose a tag"),
    others.map(({ name }) => el("option", { value: name }, name)));
  byId("merge").hidden = !others.length;
  open(byId("edit"));
  byId("rename").elements.tag.value = tag;
  byId("rename").elements.tag.select();
}
