import numpy as np
import pytest
from PIL import Image

from mlcls_tf.data.seen import Seen
from mlcls_tf.data.splits import default_eval_split, plan_splits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.sources.options import SourceOptions


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """One split of 60 images in groups of three; the last 6 repeat the bytes of the first 6."""
    folder, lines = tmp_path_factory.mktemp("grouped"), ["image,labels,group"]
    for index in range(60):
        Image.new("RGB", (8, 8), (index % 54, 0, 0)).save(folder / f"{index}.png")
        lines.append(f"{index}.png,{'ab'[index % 2]},g{index // 3}")
    (folder / "train.csv").write_text("\n".join(lines))
    options = SourceOptions("csv", str(folder / "train.csv"), str(folder / "records"))
    return Records(ensure_records(options))


def test_the_sources_validation_split_is_used_where_it_is_apart(tiny_records, tmp_path):
    records = Records(tiny_records)
    plan = plan_splits(records, tmp_path)
    assert (plan.train.tolist(), plan.validation.tolist()) == ([*range(48)], [*range(48, 72)])
    assert not plan.folds and default_eval_split(records) == "test"


def test_folds_score_every_image_and_the_last_head_trains_on_all(tiny_records, tmp_path):
    plan = plan_splits(Records(tiny_records), tmp_path, "train+val")
    assert len(plan.train) == 72 and sorted(np.concatenate(plan.folds)) == [*range(72)]


def test_without_folds_a_tenth_is_held_out(tiny_records, tmp_path):
    plan = plan_splits(Records(tiny_records), tmp_path, "train+val", folds=0)
    assert len(plan.validation) in (7, 8) and not plan.folds
    assert sorted([*plan.train, *plan.validation]) == [*range(72)]


@pytest.mark.parametrize("folds", [0, 5])
def test_groups_and_duplicates_never_straddle(grouped, tmp_path, folds):
    plan = plan_splits(grouped, tmp_path, folds=folds)
    assert default_eval_split(grouped) == "val"
    for held_out in plan.folds or [plan.validation]:
        rest = np.setdiff1d(np.arange(60), held_out)
        assert not set(held_out // 3) & set(rest // 3) and not set(held_out % 54) & set(rest % 54)


def test_what_a_warm_start_has_seen_trains_and_takes_its_group_along(grouped, tmp_path):
    def plan_after(rows):
        seen = Seen(frozenset(grouped.examples("train").subset(rows).digests))
        return plan_splits(grouped, tmp_path, folds=0, seen=seen)

    cold = plan_after([])
    assert plan_after(cold.train).validation.tolist() == cold.validation.tolist()
    # The tenth is one group and its copy, so a single image that was seen spoils all of it.
    with pytest.raises(UserError, match="has trained on the images that would fit"):
        plan_after(cold.validation[-1:])
