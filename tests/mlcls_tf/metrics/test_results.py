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
from mlcls_tf.metrics.results import About, Scored, describe, write_results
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


def write(folder, scored, output="cnn", cross_fit=False, asked=None):
    def maps(rows):
        if asked is not None:
            asked.append(rows)
        return np.full((len(rows), 3, 4, len(scored.classes)), 0.5)

    return write_results(
        folder,
        scored,
        {key: Decision.fit(logits, scored.states) for key, logits in scored.logits.items()},
        output,
        about=About("generated images", "validation", cross_fit, "From <i>generated</i> logits."),
        picture=lambda row: Image.new("RGB", (40, 30), (row % 256, 90, 90)),
        maps=maps,
    )


def read_scores(folder):
    with (folder / "scores.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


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
    assert "cross-fitted" in describe(crossed) and "cross-fitted" not in describe(plain)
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
    table = describe(summary).splitlines()[-3:]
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
    assert "Lowest AP: dog 70.0, cat 100.0" in describe(summary)


@pytest.mark.parametrize("cross_fit", [False, True])
@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(("state", "expected"), [(PRESENT, 1), (ABSENT, None), (UNKNOWN, None)])
def test_one_class_in_one_state(tmp_path, state, expected, rows, cross_fit):
    summary = write(tmp_path, generated(["cat"], rows, state), cross_fit=cross_fit)
    assert summary["map"] == expected
    assert ("no metrics" in describe(summary)) == (expected is None)
    assert {path.stem for path in tmp_path.iterdir()} == {"metrics", "report", "scores"}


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
    write(tmp_path, generated([f"tag {n}" for n in range(300)], rows=400), asked=asked)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(asked) == 1 and len(asked[0]) <= 24
    assert len(page) < 1_000_000
    assert page.count("<img") == 48
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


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
    assert seen["map"] == f"{100 * summary['map']:.1f}"
    assert "From <i>generated</i> logits." in seen["note"]
    assert set(seen["widths"]) == {40}
