import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.missing_labels import caveat, diagnose, has_more_tags, mended, needs_names
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

CLASSES = list("abcdef")


def photos(count, seed=0):
    truth = np.random.default_rng(seed).random((count, 6)) < 0.2
    return truth[truth.any(axis=1)].astype(np.int8)


def scored(truth, gap=5.0, seed=1):
    """The exact log-likelihood ratios of evidence whose two means are `gap` deviations apart."""
    return gap * (gap * (truth - 0.5) + np.random.default_rng(seed).normal(size=truth.shape))


def one_tag(truth):
    chosen = (np.random.default_rng(2).random(truth.shape) * truth).argmax(axis=1)
    return np.eye(truth.shape[1], dtype=np.int8)[chosen]


def forgetful(truth):
    return (truth * (np.random.default_rng(3).random(truth.shape) > 0.3)).astype(np.int8)


def one_tag_or_more(truth):
    return one_tag(truth) | forgetful(forgetful(truth)[:, ::-1])[:, ::-1]


def added_later(truth):
    states = truth.copy()
    states[:200, 2] = ABSENT
    return states


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (one_tag, "Each photo has one tag"),
        (forgetful, "Some photos lack tags"),
        (one_tag_or_more, "Some photos lack tags"),
        (added_later, "added later: c (20"),
    ],
)
def test_finds_missing_tags_and_says_how_they_are_missing(spoil, words):
    truth = photos(800)
    states, head = spoil(truth), scored(truth)
    finding = diagnose("auto", states, head)
    chances = finding.chances(states, head, None)

    assert words in finding.describe(states, chances, CLASSES)
    missing = truth > states
    assert np.nansum(chances) == pytest.approx(missing.sum(), rel=0.15)
    first = np.argsort(-np.nan_to_num(chances), axis=None)[: missing.sum()]
    assert missing.flat[first].mean() > 0.9
    assert np.isnan(chances[states == PRESENT]).all()
    assert not diagnose("absent", states, head)


def test_chances_mend_the_calibration():
    truth = photos(800)
    states, head = one_tag(truth), scored(truth)
    chances = diagnose("auto", states, head).chances(states, head)
    assert Decision.fit(head, states).scores(head)[truth == 1].mean() < 0.7
    assert Decision.fit(head, states, chances).scores(head)[truth == 1].mean() > 0.9


@pytest.mark.parametrize("count", [40, 300, 3000])
@pytest.mark.parametrize("gap", [0.3, 1.5, 5.0])
@pytest.mark.parametrize("exclusive", [False, True])
def test_leaves_complete_labels_alone_however_hard_they_are(count, gap, exclusive):
    truth = one_tag(photos(count)) if exclusive else photos(count)
    finding = diagnose("auto", truth, scored(truth, gap), scored(truth, gap, seed=5))
    assert not finding
    assert finding.chances(truth, scored(truth, gap)) is None


def test_exclusive_classes_that_look_alike_are_not_missing_tags():
    truth = one_tag(photos(1500))
    head = scored(truth)
    head[:, :2] = scored(truth[:, [0, 0]] | truth[:, [1, 1]])
    assert not diagnose("auto", truth, head)


def test_min_precision_does_not_count_missing_tags_as_false_alarms():
    truth = photos(800)
    states, head = forgetful(truth), scored(truth)
    chances = diagnose("auto", states, head).chances(states, head)
    decision = Decision.fit(head, states, chances).at(None, None, 0.9, head, states, (), chances)
    tags = decision.labels(decision.scores(head))
    assert truth[tags].mean() == pytest.approx(0.9, abs=0.02)
    assert tags[truth == 1].mean() > 0.95


def test_says_what_one_tag_a_photo_leaves_open():
    truth = one_tag(photos(300))
    assert "no clear sign" in diagnose("auto", truth, scored(truth)).describe(truth, None, CLASSES)
    assert not diagnose("absent", truth, scored(truth)).describe(truth, None, CLASSES)
    assert "shows several classes" in caveat(truth, False)
    assert "as given" in caveat(truth, True)
    assert not caveat(photos(300), False)


def test_names_find_what_a_weak_head_cannot():
    truth = photos(80)
    states, head = one_tag(truth), scored(truth, 0.5)
    assert not diagnose("auto", states, head)
    assert diagnose("auto", states, head, scored(truth, seed=5))


def test_a_new_class_and_a_sorted_source_are_not_tags_added_later():
    new_class = added_later(photos(800))
    assert not diagnose("auto", new_class, scored(new_class))
    folders = np.repeat(np.eye(3, dtype=np.int8), 50, axis=0)
    head = scored(folders)
    head[:50, 1] = head[50:100, 1]  # The first folder's photos score like the second's.
    assert not diagnose("auto", folders, head).gaps


def test_only_the_gap_of_a_tag_added_later_is_in_doubt():
    truth = photos(800)
    states, head = added_later(truth), scored(truth)
    rows, columns = np.nonzero(diagnose("auto", states, head).chances(states, head) >= 0)
    assert set(columns) == {2}
    assert rows.tolist() == list(range(states[:, 2].argmax()))


def test_tells_photos_that_were_tagged_with_more_care():
    truth, careful = photos(800), photos(800, seed=7)
    for spoil in (one_tag, forgetful, added_later):
        assert has_more_tags(careful, spoil(truth))
        assert not has_more_tags(spoil(careful), spoil(truth))


def test_mended_states_add_sure_tags_and_leave_out_doubtful_ones():
    states = np.int8([[ABSENT, ABSENT, ABSENT, ABSENT, PRESENT, UNKNOWN]])
    chances = np.array([[0.01, 0.5, 0.99, np.nan, np.nan, np.nan]])
    assert mended(states, chances).tolist() == [
        [ABSENT, UNKNOWN, PRESENT, ABSENT, PRESENT, UNKNOWN]
    ]
    assert (states[0, :4] == ABSENT).all()


def test_names_are_needed_only_for_few_and_suspicious_labels():
    assert needs_names(one_tag(photos(500)))
    assert needs_names(added_later(photos(800)))
    assert not needs_names(photos(500))
    assert not needs_names(one_tag(photos(5000)))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data(), st.integers(1, 12), st.integers(1, 4), st.sampled_from(["auto", "unknown"]))
@pytest.mark.filterwarnings("error")
def test_any_labels_give_probabilities_for_absent_cells_only(data, count, classes, mode):
    states = data.draw(arrays(np.int8, (count, classes), elements=st.integers(0, 2)))
    head = data.draw(arrays(float, (count, classes), elements=st.floats(-1e6, 1e6)))
    finding = diagnose(mode, states, head)
    if mode == "unknown":
        assert bool(finding) == (PRESENT in states and ABSENT in states)
    if finding:
        chances = finding.chances(states, head)
        assert ((chances >= 0) & (chances <= 1)).tolist() == (states == ABSENT).tolist()
        assert "estimated to be missing" in finding.describe(states, chances, CLASSES)
