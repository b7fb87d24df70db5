"""The page in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.mlcls_tf.jobs.labelling import support
from tests.mlcls_tf.jobs.labelling.support import COLOURS, saved, until

expect.set_options(timeout=60_000)
METRICS = {
    "role": "test",
    "images": 8,
    "classes": 1,
    "headline": {"classes": 1, "map": 0.875, "intervals": {"map": [0.8, 0.9]}},
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=support.CHROMIUM_FLAGS)


@pytest.fixture
def open_tab(browser, serve):
    """Opens pages. None may raise an error, break its policy or ask for anything elsewhere."""
    context, faults = browser.new_context(), []

    def open_(client):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith(client.address) or faults.append(r.url))
        page.goto(client.address)
        return page

    yield open_
    context.close()
    assert not faults


def shown(page):
    """The name of the photo on the stage, once it can be seen."""
    image = page.locator(".stage img")
    image.evaluate("image => image.decode()")
    return image.get_attribute("alt")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_have_text("Saved")


def truth(name):
    return {"split": "train"} | {tag: str(int(name.startswith(tag))) for tag in COLOURS}


def test_confirming_correcting_and_undoing_by_keyboard(serve, open_tab, model):
    page = open_tab(serve()[1])
    assert shown(page) == "blue11.png"
    expect(page.get_by_role("checkbox", checked=True)).to_have_attribute("aria-label", "blue")
    expect(page.locator(".thumbnail canvas")).to_have_count(1)
    press(page, "ArrowDown")
    expect(page.locator(".stage .veil")).to_have_count(1)
    assert not saved(model)  # A proposal is not a label.

    press(page, "Enter")
    second = shown(page)
    press(page, "1", "Shift+Digit2", "Enter")
    third = shown(page)
    press(page, "s")
    assert saved(model) == {
        "blue11.png": truth("blue"),
        second: truth("blue") | {"red": "1", "green": "unknown"},
        third: {"split": "train"} | dict.fromkeys(COLOURS, "unknown"),
    }

    page.reload()
    assert shown(page) not in saved(model)
    press(page, "z", "z")
    assert shown(page) == second and list(saved(model)) == ["blue11.png"]
    page.get_by_role("checkbox", name="red").click()
    page.get_by_role("checkbox", name="green").click(click_count=2)
    page.locator("#confirm").click()
    press(page)
    assert saved(model)[second] == truth("blue")
    expect(page.locator("#labelled")).to_have_text("2")
    press(page, "?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()


def test_an_answer_is_not_called_saved_until_it_is_and_survives_a_restart(photos, model, open_tab):
    with support.session_of(photos, model, classes="red,green,blue") as session:
        with support.serving(session) as client:
            page = open_tab(client)
            name = shown(page)
        page.keyboard.press("Enter")
        expect(page.locator("#saved")).to_have_text("Not saved")
        expect(page.locator("#banner")).to_contain_text("One answer is not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    port = int(client.address.rstrip("/").rpartition(":")[2])
    with support.session_of(photos, model) as session, support.serving(session, port):
        expect(page.locator("#labelled")).to_have_text("1")
        assert saved(model) == {name: truth(name)}


def test_a_new_tag_its_grid_and_a_merge(serve, open_tab, model):
    page = open_tab(serve(classes="blue,green")[1])
    first = shown(page)
    press(page, "Enter", "t")
    page.keyboard.type("red\n")
    expect(page.locator(".tile")).to_have_count(9)
    page.locator(".tile img").evaluate_all("all => Promise.all(all.map(image => image.decode()))")
    names = page.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.title)")
    assert [name.startswith("red") for name in names] == [True] * 4 + [False] * 5
    assert saved(model)[first]["red"] == "?"
    press(page, "1", "ArrowRight", "ArrowRight", "s", "Enter")
    assert [saved(model)[name]["red"] for name in names] == ["0", "unknown", "1", "1"] + ["0"] * 5
    assert saved(model)[names[2]]["blue"] == "?"

    page.get_by_label("Rename or merge red").click()
    page.keyboard.type("Blue\n")
    expect(page.locator("#edit .error")).to_contain_text("already")
    page.locator("#merge select").select_option("blue")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator("#tag-list .name")).to_have_text(["blue", "green"])
    assert saved(model)[names[2]] == {"split": "train", "blue": "1", "green": "?"}


def test_names_stay_text_among_260_tags(serve, open_tab, model, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    folder = support.write_photos(tmp_path / "odd", 1)
    (folder / "red0.png").rename(folder / "<b>é & #1.png")
    tags = [f"tag {at}" for at in range(258)] + [markup, "red"]
    page = open_tab(serve(folder, ",".join(tags))[1])
    assert shown(page) == page.locator(".caption").inner_text() == "<b>é & #1.png"
    expect(page.get_by_role("checkbox").first).to_have_attribute("aria-label", "red")
    page.keyboard.type("/onerror\n")
    expect(page.get_by_role("checkbox", checked=True).locator(".name")).to_have_text(
        ["red", markup]
    )
    press(page, "Enter")
    row = saved(model)["<b>é & #1.png"]
    assert [row[tag] for tag in tags] == ["0"] * 258 + ["1", "1"]
    expect(page.get_by_text("No photos are left")).to_be_visible()


def test_a_doubt_about_an_untagged_cell_is_answered_and_undone(serve, open_tab, photos, model):
    (photos / "tags.csv").write_text("image,labels\nred0.png,red\nred3.png,\nblue2.png,\n")
    page = open_tab(serve(photos / "tags.csv", None)[1])
    assert shown(page) == "red3.png"
    for key, cell in [("n", "0"), ("z", "untagged")]:
        press(page, key)
        until(lambda cell=cell: saved(model)["red3.png"]["red"] == cell)


def test_doubts_and_finish(serve, open_tab, photos, model, monkeypatch):
    (photos / "tags.csv").write_text(
        "image,red\nred0.png,1\nred3.png,0\nblue2.png,1\nblue5.png,0\n"
    )
    monkeypatch.setattr("mlcls_tf.jobs.labelling.finish_steps.findings", lambda _: ["It is good."])
    script = "import sys; sys.exit('Error: No.' if '--to=onnx' in sys.argv else 0)"
    page = open_tab(serve(photos / "tags.csv", None, script=script)[1])
    assert shown(page) == "red3.png"
    press(page, "y")
    assert shown(page) == "blue2.png"
    press(page, "y")
    expect(page.get_by_text("No doubts")).to_be_visible()
    press(page, "z")
    assert shown(page) == "blue2.png"
    press(page, "n")
    until(lambda: [row["red"] for row in saved(model).values()] == ["1", "1", "0", "0"])

    (model / "eval" / "test").mkdir(parents=True)
    (model / "summary.json").write_text('{"evaluation": "test"}')
    (model / "eval" / "test" / "metrics.json").write_text(json.dumps(METRICS))
    page.locator("#open-finish").click()
    expect(page.locator("#finish .figure")).to_have_text(
        "87.5mAP on the 8 test photos, likely 80 to 90"
    )
    expect(page.locator("#finish")).to_contain_text(str(model / "labels.csv"))
    expect(page.locator("#finish .error")).to_have_text("Export to ONNX failed. No.")
