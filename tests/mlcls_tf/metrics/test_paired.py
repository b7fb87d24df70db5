import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score

from benchmarks.compare_simulation import simulate
from mlcls_tf.metrics import paired, paired_report
from mlcls_tf.metrics.paired import Answers


def case(*arguments, seed=0):
    return simulate(np.random.default_rng(seed), *arguments)


def verdict(*arguments):
    return paired_report.verdict(paired.compare(*arguments))


def test_the_figures_are_scikit_learns_on_the_known_labels():
    old, new, states, _ = case(200, 2, 0.4, 1, 1.5, 1.0)
    states[:30] = 2
    found = paired.compare(old, new, states)
    for side, answers in enumerate((old, new)):
        aps = average_precision_score(states[30:], answers.logits[30:], average=None)
        f1s = f1_score(states[30:], answers.labels[30:], average=None)
        for name, expected in (("ap", aps), ("f1", f1s)):
            assert [found.classes[at][name][side] for at in (0, 1)] == pytest.approx(expected)
            assert found.overall[name][side] == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    "setting", [(30, 2, 0.3, 1, 1.5), (100, 4, 0.3, 1, 2), (300, 2, 0.4, 10, 1)]
)
def test_equally_good_models_are_seldom_called_different(setting):
    verdicts = [verdict(*case(*setting, seed=seed)) for seed in range(100)]
    assert sum(each not in ("same", "too_few") for each in verdicts) <= 5


def test_near_copies_add_no_certainty():
    old, new, states, _ = case(60, 2, 0.4, 1, 1.5)
    rows = np.repeat(np.arange(60), 10)
    copies = (Answers(*(each[rows] for each in side)) for side in (old, new))
    once, tenfold = paired.compare(old, new, states), paired.compare(*copies, states[rows], rows)
    assert tenfold.overall["f1"] == pytest.approx(once.overall["f1"])


def test_each_verdict():
    old, new, states, _ = case(600, 2, 0.4, 1, 1.5, 1.0)
    assert verdict(old, new, states) == "better"
    assert verdict(new, old, states) == "worse"
    assert verdict(old, old, states) == "same"
    assert verdict(old, new._replace(labels=new.logits > 3), states) == "mixed"
    old, _, states, _ = case(20, 2, 0.4, 1, 1.5)
    assert verdict(old, old, states) == "too_few"


def test_only_the_class_that_changed_is_named():
    old, new, states, _ = case(600, 3, 0.4, 1, 1.0, 2.0)
    states[2:, 2] = 0
    new = Answers(*(np.where([False, True, False], *pair) for pair in zip(new, old, strict=True)))
    lines = paired_report.class_lines(paired.compare(old, new, states), ["a", "{b}", "c"])
    assert lines[-3:] == [
        "Clearly better in AP: {b}.",
        "Clearly better in F1: {b}.",
        "Left out, with too few photos to judge: c.",
    ]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 40), st.integers(1, 3), st.integers(0, 1000))
def test_swapping_the_models_mirrors_the_result(photos, classes, seed):
    random = np.random.default_rng(seed)
    states = random.integers(3, size=(photos, classes), dtype=np.int8)
    old, new = (Answers(x, x, x > 1) for x in random.integers(4, size=(2, photos, classes)) * 1.0)
    there, back = paired.compare(old, new, states), paired.compare(new, old, states)
    json.dumps(paired_report.summary(there, "abc"[:classes]), allow_nan=False)
    assert "nan" not in paired_report.verdict_line(there)
    for name, one in there.overall.items():
        assert one.low < one.new - one.old < one.high
        mirrored = (one.new, one.old, -one.high, -one.low, -one.direction)
        assert back.overall[name] == pytest.approx(mirrored)


def test_flips_list_new_mistakes_first_and_keep_names_as_text(tmp_path):
    scores = np.array([[0.1, 0.6, 0.2, 0.1, 0.9], [0.9, 0.4, 0.8, 0.9, 0.8]])[..., None]
    old, new = (Answers(each, each, each > 0.5) for each in scores)
    states, path = np.array([[1], [1], [0], [2], [1]]), tmp_path / "flips.csv"
    assert paired_report.write_flips(path, "a@cde", ["=1"], states, old, new) == (1, 2)
    assert list(csv.reader(path.read_text().splitlines()))[1:] == [
        ["c", "'=1", "absent", "broken", "0.2", "0.8"],
        ["'@", "'=1", "present", "broken", "0.6", "0.4"],
        ["a", "'=1", "present", "fixed", "0.1", "0.9"],
    ]
