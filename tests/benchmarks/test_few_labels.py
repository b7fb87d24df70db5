import numpy as np

from benchmarks.few_labels import right_doubts, table
from benchmarks.label_sets import Photos


def photos(states):
    states = np.array(states)
    paths = np.array([f"/photos/{row}.jpg" for row in range(len(states))])
    return Photos(paths, tuple("abc"), states)


def test_reads_voc_lists_with_difficult_as_unknown(tmp_path):
    (lists := tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    (lists / "cat_val.txt").write_text("001  1\n002 -1\n")
    (lists / "dog_val.txt").write_text("001  0\n002  1\n")
    (lists / "dog_trainval.txt").write_text("003  1\n")
    read = Photos.of_voc(tmp_path, "val")
    assert read.classes == ("cat", "dog")
    assert read.states.tolist() == [[1, 2], [0, 1]]
    assert read.paths[1] == str(tmp_path / "JPEGImages" / "002.jpg")


def test_label_sets_only_remove_tags_and_survive_their_table(tmp_path):
    complete = photos([[1, 1, 2], [0, 1, 1], [1, 0, 0]] * 10)
    single, dropped = complete.with_one_tag(), complete.with_tags_dropped(0.3)
    assert (single.present.sum(axis=1) == 1).all()
    assert dropped.present.sum() == 35
    for spoilt in (single, dropped):
        assert not (spoilt.present & ~complete.present).any()
        spoilt.write_table(tmp_path / "train.csv")
        assert (Photos.of_table(tmp_path / "train.csv").states == spoilt.states).all()


def test_doubts_are_judged_with_and_without_difficult_cells():
    complete, given = photos([[1, 2, 0], [1, 1, 0]]), photos([[0, 0, 0], [1, 0, 0]])
    assert right_doubts(np.array([0, 1, 4, 2]), given, complete) == (0.5, 1.0)
    assert right_doubts(np.array([4]), given, complete) == (0.5, 0.5)


def test_table_gives_the_gap_to_complete_labels():
    results = {
        "800_complete": {"map": 0.96, "macro_f1": 0.9},
        "800_dropped": {"map": 0.955, "macro_f1": 0.88},
    }
    assert "| 800_dropped minus 800_complete | -0.5 | -0.020 |" in table(results)
