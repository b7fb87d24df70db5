"""The files that an evaluation writes, read back as their users read them."""

import csv
import dataclasses
import html
import json
import os
import re
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import sklearn.metrics
from PIL import Image

from mlcls_tf.metrics.decision import Decision, cross_fitted
from mlcls_tf.metrics.results import About, Scored, benchmark_figures, describe, write_results
from mlcls_tf.metrics.voc_results import VOC_CLASSES
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

pytestmark = pytest.mark.filterwarnings("error")
AWKWARD = ["<b>", "=1+1", "a/b", "image", '"x", </script>', "猫"]


def generated(classes, rows=200, state=None):
    random = np.random.default_rng(0)
    states = (random.random((rows, len(classes))) < 0.3).astype(np.int8)
    logits = (random.normal(size=states.shape) * 2 + 4 * states - 4).astype(np.float32)
    if state is not None:
        states[:] = state
    return Scored(
        ids=[f"{row:06}" for row in range(rows)],
        classes=classes,
        states=states,
        sizes=np.full((rows, 2), 100),
        boxes=[np.empty((0, 6), np.float32)] * rows,
        logits={"cnn": logits},
        rnn_labels=None,
        rnn_scores=None,
        peaks=np.full((*states.shape, 2), 0.5),
    )


def write(folder, scored, output="cnn", cross_fit=False, asked=None, role="validation", **about):
    def maps(rows):
        if asked is not None:
            asked.append(rows)
        return np.full((len(rows), 3, 4, len(scored.classes)), 0.5)

    return write_results(
        folder,
        scored,
        {key: Decision.fit(logits, scored.states) for key, logits in scored.logits.items()},
        output,
        about=About("generated images", role, cross_fit, "From <i>generated</i> logits.", **about),
        picture=lambda row: Image.new("RGB", (40, 30), (row % 256, 90, 90)),
        maps=maps,
    )


def read_scores(folder):
    with (folder / "scores.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


def read_page(folder):
    """The report without its pictures, whose base64 holds every short word."""
    return re.sub(r'"data:.*?"', '""', (folder / "report.html").read_text(encoding="utf-8"))


def test_the_metrics_follow_from_scores_csv(tmp_path):
    scored = generated(AWKWARD, rows=4200)
    scored.ids[0] = '=a,"b"'
    returned = write(tmp_path, scored)
    header, ids, scores = read_scores(tmp_path)
    assert header == ["image", "<b>", "'=1+1", "a/b", "image (class)", '"x", </script>', "猫"]
    assert ids == ['\'=a,"b"', *scored.ids[1:]]
    logits, truth = scored.logits["cnn"], scored.states
    assert np.array_equal(scores, Decision.fit(logits, truth).scores(logits))

    saved = json.loads((tmp_path / "metrics.json").read_text())
    assert saved == returned
    assert list(saved["per_class"]) == AWKWARD
    assert saved["map"] == pytest.approx(sklearn.metrics.average_precision_score(truth, scores))
    labels = scores >= [row["threshold"] for row in saved["per_class"].values()]
    for key, chosen, average in [
        ("macro_f1", labels, "macro"),
        ("micro_f1", labels, "micro"),
        ("macro_f1_at_half", scores >= 0.5, "macro"),
    ]:
        assert saved[key] == pytest.approx(sklearn.metrics.f1_score(truth, chosen, average=average))
    assert saved["top5"]["micro_precision"] == pytest.approx(
        truth[scores > scores.min(1, keepdims=True)].mean()
    )
    assert all(low < saved[key] < high for key, (low, high) in saved["intervals"].items())
    assert "pointing_game" not in saved


def test_cross_fitting_changes_the_labels_but_not_the_scores(tmp_path):
    scored = generated(AWKWARD, rows=60)
    plain, crossed = write(tmp_path / "a", scored), write(tmp_path / "b", scored, cross_fit=True)
    assert np.array_equal(read_scores(tmp_path / "a")[2], read_scores(tmp_path / "b")[2])
    assert crossed["map"] == plain["map"]
    _, labels = cross_fitted(scored.logits["cnn"], scored.states)
    expected = sklearn.metrics.f1_score(scored.states, labels, average="macro")
    assert crossed["macro_f1"] == pytest.approx(expected) != plain["macro_f1"]
    assert "cross-fitted" in benchmark_figures(crossed)
    assert "cross-fitted" not in benchmark_figures(plain) + describe(crossed)
    assert "cross-fitted" in (tmp_path / "b" / "report.html").read_text(encoding="utf-8")


def test_an_annotator_gives_three_rows(tmp_path):
    scored = generated(["cat", "dog"])
    scored.logits["cnn_rnn"] = 8.0 * scored.states - 4
    beam = (scored.states == PRESENT) & [True, False]
    scored = dataclasses.replace(scored, rnn_labels=beam, rnn_scores=beam * 0.9)
    summary = write(tmp_path, scored, output="cnn_rnn")
    f1 = {key: figures["macro_f1"] for key, figures in summary["models"].items()}
    assert f1 == {"cnn": pytest.approx(0.75, abs=0.1), "rnn": 0.5, "cnn_rnn": 1}
    assert summary["macro_f1"] == 1
    table = benchmark_figures(summary).splitlines()[-3:]
    assert [line.split()[0] for line in table] == ["CNN", "RNN", "CNN-RNN"]
    assert "output" in table[2]


def test_classes_without_positives_or_boxes_are_left_out(tmp_path):
    scored = generated(["cat", "dog", "fox"], rows=5, state=ABSENT)
    scored.states[:2, :2] = PRESENT
    scored.logits["cnn"][:] = np.array([[4, 4], [3, -9], [-3, -3], [-4, -4], [-5, -5]])[
        :, [0, 1, 1]
    ]
    scored.boxes[:2] = np.float32([[[0, 0, 0, 1, 1, 0]], [[0, 0, 0, 0.1, 0.1, 0]]])
    summary = write(tmp_path, scored)
    assert summary["classes_averaged"] == 2
    assert summary["map"] == pytest.approx((1 + (1 + 2 / 5) / 2) / 2)
    assert summary["pointing_game"] == 0.5
    assert summary["per_class"]["fox"]["ap"] is None
    assert "mAP 85.0" in benchmark_figures(summary)


@pytest.mark.parametrize("cross_fit", [False, True])
@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(("state", "expected"), [(PRESENT, 1), (ABSENT, None), (UNKNOWN, None)])
def test_one_class_in_one_state(tmp_path, state, expected, rows, cross_fit):
    summary = write(tmp_path, generated(["cat"], rows, state), cross_fit=cross_fit)
    assert summary["map"] == expected
    assert summary["headline"] is None
    assert "mAP" not in describe(summary) + read_page(tmp_path)
    assert all(interval == [0, 1] for interval in summary["intervals"].values())
    written = {path.stem for path in tmp_path.iterdir()}
    assert written == {"metrics", "report", "scores"} | ({"doubts"} if state != UNKNOWN else set())


def test_voc_without_labels_gives_the_servers_archive(tmp_path):
    classes = sorted(VOC_CLASSES, reverse=True)
    summary = write(tmp_path, generated(classes, rows=3, state=UNKNOWN))
    _, ids, scores = read_scores(tmp_path)
    with tarfile.open(tmp_path / summary["archive"], "r:gz") as archive:
        assert len(archive.getnames()) == 20
        text = archive.extractfile("results/VOC2012/Main/comp2_cls_test_dog.txt").read().decode()
    lines = [(image, float(score)) for image, score in map(str.split, text.splitlines())]
    assert lines == list(zip(ids, scores[:, classes.index("dog")], strict=True))
    assert summary["archive"] in describe(summary)


def test_the_report_stays_small_and_self_contained_with_300_classes(tmp_path):
    asked = []
    write(tmp_path, generated([f"tag {n}" for n in range(300)], rows=400), asked=asked, role="test")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(asked) == 1 and len(asked[0]) <= 24
    assert len(page) < 1_000_000
    assert page.count("<img") == 48
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


def with_a_rare_and_a_constant_class():
    scored = generated(["cat", "dog", "chairs", "photo"], rows=60)
    scored.states[:, 2:] = ABSENT, PRESENT
    scored.states[0, 2], scored.logits["cnn"][0, 2] = PRESENT, -15
    aps = sklearn.metrics.average_precision_score(scored.states, scored.logits["cnn"], average=None)
    return scored, aps


@pytest.mark.parametrize(("role", "counted"), [("validation", 2), ("test", 3)])
def test_the_headline_leaves_out_and_names_what_cannot_be_judged(tmp_path, role, counted):
    scored, aps = with_a_rare_and_a_constant_class()
    summary = write(tmp_path, scored, role=role, caveat="Some <tags> are missing.")
    assert summary["map"] == pytest.approx(aps.mean())
    assert summary["headline"]["map"] == pytest.approx(aps[:counted].mean())
    lines = describe(summary)
    assert f"mAP {100 * aps[:counted].mean():.1f} " in lines
    assert "photo (no image here is known to lack them)" in lines
    assert ("chairs (fewer than 3" in lines) == (role == "validation")
    assert "chairs" in lines.splitlines()[-1]
    assert "generated images" in lines and "Some <tags> are missing." in lines
    assert not re.search(r"11-point|N\+|annotation", lines)
    page = html.unescape(read_page(tmp_path))
    assert all(line in page for line in lines.splitlines()[1:])


@pytest.mark.parametrize(
    ("rows", "separation", "role", "expected"),
    [
        (600, 9, "test", "The model is very good"),
        (600, -4, "test", "The model is close to guessing"),
        (16, 9, "test", "The model is somewhere between"),
        (600, 9, "training", "do not tell how good"),
    ],
)
def test_the_verdict_claims_only_what_the_images_show(tmp_path, rows, separation, role, expected):
    scored = generated(["cat", "dog"], rows)
    scored.logits["cnn"] += separation * scored.states
    assert expected in describe(write(tmp_path, scored, role=role))


def test_the_weakest_class_is_named_with_what_to_do(tmp_path):
    scored = generated(["cat", "dog"])
    scored.logits["cnn"] += [9, -3] * scored.states
    *_, weakest, step = describe(write(tmp_path, scored, role="test")).splitlines()
    assert weakest.startswith("Weakest") and "dog" in weakest and "cat" not in weakest
    assert step == "Next: add training images of dog, then train again."


def test_scores_are_given_with_and_without_shared_images(tmp_path):
    scored, shared = generated(["cat", "dog"]), np.arange(200) < 120
    scored.logits["cnn"][shared] = 20 * scored.states[shared] - 10
    summary = write(tmp_path, scored, role="test", shared=shared)
    truth, logits = scored.states[~shared], scored.logits["cnn"][~shared]
    rest = sklearn.metrics.average_precision_score(truth, logits)
    assert (summary["shared_images"], summary["without_shared"]["images"]) == (120, 80)
    assert summary["without_shared"]["map"] == pytest.approx(rest)
    assert summary["map"] > rest + 0.05
    for shown in describe(summary), read_page(tmp_path):
        assert f"mAP {100 * rest:.1f}" in shown and f"mAP {100 * summary['map']:.1f}" in shown
    every = write(tmp_path, scored, role="test", shared=np.ones(200, bool))
    assert "Too few others" in describe(every) and "The model is" not in describe(every)


def test_copies_of_two_images_judge_nothing(tmp_path):
    scored, families = generated(["cat"], rows=40), np.arange(40) % 2
    scored.states[:, 0] = families
    summary = write(tmp_path, scored, cross_fit=True, families=families)
    assert summary["headline"] is None
    assert "near copies count as one" in describe(summary)


def test_doubts_csv_holds_every_disagreement(tmp_path):
    scored = generated(AWKWARD, rows=100)
    scored.states[::7, 1] = UNKNOWN
    scored.ids[3], scored.states[3, 1], scored.logits["cnn"][3, 1] = "=a,b", ABSENT, 12
    summary = write(tmp_path, scored, cross_fit=True)
    _, ids, scores = read_scores(tmp_path)
    names = [name.replace("=", "'=") for name in AWKWARD]
    expected = {
        (ids[row], names[column], ["absent", "present"][state], str(scores[row, column]))
        for (row, column), state in np.ndenumerate(scored.states)
        if state == (scores[row, column] < summary["per_class"][AWKWARD[column]]["threshold"])
    }
    with (tmp_path / "doubts.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = map(tuple, csv.reader(file))
    assert header == ("image", "class", "label", "score")
    assert sorted(rows) == sorted(expected) and len(rows) == summary["doubts"]
    assert rows[0][:3] == ("'=a,b", "'=1+1", "absent")
    section = read_page(tmp_path).split('id="doubts"')[1]
    assert re.findall("<code>(.*?)</code></p>", section)[1:12] == [row[0] for row in rows[1:12]]


def test_a_test_doubts_no_label(tmp_path):
    summary = write(tmp_path, generated(["cat", "dog"]), role="test")
    page = read_page(tmp_path)
    assert not (tmp_path / "doubts.csv").exists()
    assert "doubts.csv" not in page + describe(summary) and "eval/val/report.html" in page


def test_without_labels_each_class_shows_its_surest_and_least_sure_image(tmp_path):
    scored, asked = generated([f"tag {n}" for n in range(260)], rows=300, state=UNKNOWN), []
    summary = write(tmp_path, scored, cross_fit=True, role="training", asked=asked)
    page, logits = read_page(tmp_path), scored.logits["cnn"]
    assert not re.search("mAP|F1|%", describe(summary)) and "mAP" not in page
    assert max(map(len, asked)) <= 64
    articles = dict(re.findall(r'<article data-class="(.*?)">(.*?)</article>', page, re.DOTALL))
    for name, column in zip(scored.classes, logits.T, strict=True):
        shown = re.findall("<code>(.*?)</code>", articles[name])
        assert shown == [scored.ids[column.argmax()], scored.ids[np.abs(column).argmin()]]


def test_a_report_without_maps_shows_pictures_alone(tmp_path):
    write_results(
        tmp_path,
        generated(["cat"]),
        {"cnn": Decision.plain(1)},
        "cnn",
        about=About("caf\udce9", "validation"),
        picture=lambda row: Image.new("L", (40, 30)),
        maps=None,
    )
    page = read_page(tmp_path)
    assert "<img" in page and "Map of" not in page and "glows" not in page
    assert r"caf\xe9" in page  # The subject names a folder whose name is not UTF-8.


BROWSE = """<script>
addEventListener("load", () => {
  const rows = () => [...document.querySelectorAll("#classes tbody tr:not([hidden])")];
  const names = () => rows().map((row) => row.cells[0].textContent);
  const buttons = [...document.querySelectorAll("#classes th button")];
  const sortBy = (name) => (buttons.find((b) => b.textContent === name).click(), names());
  const seen = { first: names(), falling: sortBy("Average precision"), count: sortBy("Labelled") };
  seen.map = document.getElementById("map").textContent;
  seen.note = document.querySelector("header p").textContent;
  seen.widths = [...document.images].map((image) => image.naturalWidth);
  const filter = document.getElementById("filter");
  filter.value = "B";
  filter.dispatchEvent(new Event("input"));
  seen.filtered = names();
  document.title = JSON.stringify(seen);
});
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_the_report_works_in_a_browser(tmp_path):
    scored = generated([*AWKWARD, "unseen"])
    for column, rows in enumerate([200, 20, 120, 60, 160, 90, 0]):
        scored.states[rows:, column] = UNKNOWN
    summary = write(tmp_path, scored)
    page = tmp_path / "browsed.html"
    page.write_bytes((tmp_path / "report.html").read_bytes() + BROWSE.encode())
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))

    by_ap = sorted(AWKWARD, key=lambda name: summary["per_class"][name]["ap"])
    by_count = sorted(AWKWARD, key=lambda name: summary["per_class"][name]["positives"])
    assert seen["first"] == [*by_ap, "unseen"]
    assert seen["falling"] == [*by_ap[::-1], "unseen"]
    assert seen["count"] == ["unseen", *by_count]
    assert seen["filtered"] == ["a/b", "<b>"]
    assert seen["map"] == f"{100 * summary['headline']['map']:.1f}"
    assert "From <i>generated</i> logits." in seen["note"]
    assert set(seen["widths"]) == {40}
