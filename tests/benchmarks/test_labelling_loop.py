import numpy as np

from benchmarks.label_sets import Photos
from benchmarks.labelling_loop import Run, Task, table
from tfrecords_tools.records.states import UNKNOWN


def test_a_run_gets_only_the_labels_that_it_asked_for(tmp_path):
    paths = np.array([f"{number}.jpg" for number in range(30)])
    pool = Photos(paths, ("a", "b"), np.random.default_rng(0).integers(0, 2, (30, 2)))
    task = Task("set", pool, pool, tmp_path)
    few, rest = (Run(task, "random", 5, 1, unlabelled).answers() for unlabelled in (False, True))

    known = (rest.states != UNKNOWN).all(axis=1)
    assert len(rest.paths) == 30 and sorted(rest.paths[known]) == sorted(few.paths)
    assert np.array_equal(rest.states[known], pool.states[known]) and len(few.paths) == 5
    assert set(few.paths) != set(Run(task, "random", 5, 2).answers().paths)


def test_the_table_has_the_mean_and_each_seed():
    seeds = [{"map": 0.9, "macro_f1": 0.5}, {"map": 0.95, "macro_f1": 0.6}]
    assert table({"row": seeds}).endswith("| row | 92.50 | 90.00, 95.00 | 55.0 |  |")
