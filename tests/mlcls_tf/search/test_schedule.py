"""The search's decisions, on a made-up machine whose clock moves only when it works."""

import dataclasses
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.encoders import table
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.search import costs, duel, moves
from mlcls_tf.search.costs import Sizes, Timing
from mlcls_tf.search.log import Log
from mlcls_tf.search.schedule import NO_TIME, Search
from mlcls_tf.search.shape import Shape, TrunkSize
from tfrecords_tools.base.errors import UserError

TRUNKS = moves.OTHER_TRUNKS | {table.DEFAULT_TRUNK: TrunkSize(12, 384, 14, True)}


class Killed(Exception):
    pass


@dataclasses.dataclass
class Machine:
    """`gains` says what each flag adds to the mAP once it differs from the first flags.

    Its key `small network` gives that candidate's lead over the frozen trunk on small images.
    Every network but the first runs `surprise` times as long as the search foresees.
    """

    gains: dict = dataclasses.field(default_factory=dict)
    image_seconds: float = 0.03
    sizes: Sizes = Sizes(1500, 400, 500, classes=10)  # noqa: RUF009
    kept: tuple = ()
    surprise: float = 1.0
    wants_names: bool = False
    most_images: int = 1500
    trials_until_killed: int = -1
    now: float = 5.0

    def __post_init__(self):
        self.first_flags = {"image_size": 252, "tiles": None, "layers": None, "names": False}
        self.first, self.tried, self.cached = self.shape(self.first_flags), [], {}

    def shape(self, flags):
        try:
            config = TrainConfig(**flags).for_images(self.sizes.train)
        except UserError:
            return None
        folds = 0 if self.sizes.validation or config.epochs else config.folds
        return Shape(vars(config) | {"folds": 3 if folds is None else folds}, TRUNKS[config.trunk])

    def head_steps(self, flags, images):
        return 250

    def fetch(self, flags, seconds):
        if "offline" in self.gains and "trunk" in flags:
            raise UserError("There is no connection.")

    def timing(self, shape):
        each = self.image_seconds
        timing = Timing(2, each / 20, each, each / 100).scaled(self.first, shape)
        slower = 1 if shape.features == self.first.features else self.surprise
        done = self.cached.get(repr(shape.features), 0) / sum(self.sizes[:2])
        return dataclasses.replace(timing, features=timing.features * slower, uncached=1 - done)

    def probe(self, flags):
        self.now += 2 + 32 * self.image_seconds
        return self.timing(self.first)

    def trial(self, flags, foreseen, images, seconds, with_names):
        if len(self.tried) == self.trials_until_killed:
            raise Killed
        self.tried.append(flags)
        shape = self.shape(flags)
        timing, done = self.timing(shape), self.cached.get(repr(shape.features), 0)
        needed = costs.trial_seconds(shape, timing, images, 250)
        needed += timing.features * max(images - done, 0)
        self.now += min(needed, seconds)
        if needed > seconds:
            raise TimeoutError
        self.cached[repr(shape.features)] = max(images, done)
        noise = np.random.default_rng(len(self.tried)).normal(0, 0.005, 200)
        return self.timing(shape), (self.score(flags) + np.r_[0, noise]).tolist()

    def score(self, flags):
        if flags.get("trunk") == table.SMALL_NETWORK:
            return self.score({"image_size": 112}) + self.gains.get("small network", -0.1)
        shape = self.shape(flags)
        return 0.8 + sum(
            v for k, v in self.gains.items() if shape.flags.get(k) != self.first.flags.get(k)
        )

    def search(self, limit, log=None, record=lambda entry: None):
        """Returns the winner, and moves the clock to the end of its run."""
        self.log = log or Log("")
        winner = Search(self, self.log, limit, lambda: self.now, record).run()
        self.now += costs.run_seconds(shape := self.shape(winner), self.timing(shape), self.sizes)
        return winner

    def changes(self, limit):
        return {k: v for k, v in self.search(limit).items() if v != self.first[k]}

    def verdict(self, name):
        return next(each.verdict for each in self.log.entries if each.name == name)


def test_what_pays_is_kept_and_nothing_else():
    machine = Machine({"image_size": 0.03, "context": 0.02, "layers": 0.002, "trunk": -0.05})
    assert machine.changes(3000) == {"image_size": 350, "context": True}
    assert machine.verdict("larger images").startswith("+3.0")
    assert machine.verdict("the middle block too").endswith("not kept")


def test_tuning_that_pays_gets_the_rest_of_the_time():
    machine = Machine({"epochs": 0.05})
    assert machine.changes(1200)["epochs"] >= 3
    assert 0.75 * 1200 < machine.now <= 1200


def test_tuning_falls_back_on_a_cheaper_network_where_the_best_is_too_dear():
    machine = Machine({"epochs": 0.1, "image_size": 0.02})
    changes = machine.changes(900)
    assert machine.verdict("larger images").endswith("; kept")
    assert changes["epochs"] and "image_size" not in changes


def test_a_small_network_that_wins_gets_pixels_and_epochs_and_ends_the_search():
    machine = Machine({"small network": 0.01}, sizes=Sizes(6000, 1000, 3000, classes=30))
    winner = machine.search(600)
    assert [each["image_size"] for each in machine.tried] == [112, 112]
    assert winner["trunk"] == "resnet18" and winner["image_size"] > 112 and winner["epochs"] >= 8
    assert 0.75 * 600 < machine.now <= 600
    assert Machine({"small network": 0.01}).search(10**5)["epochs"] == 30


def test_after_a_small_network_has_lost_the_defaults_fit_the_time_that_is_left():
    machine = Machine(sizes=Sizes(12_000, 1000, 3000, classes=30))
    assert "trunk" not in machine.changes(500)
    assert machine.verdict(duel.TUNED).startswith("-10.0") and machine.now <= 500


@pytest.mark.parametrize(
    ("limit", "facts"),
    [
        (100, {}),
        (3000, {"most_images": 900}),
        (3000, {"wants_names": True}),
        (3000, {"sizes": Sizes(1500, may_lack_tags=True)}),
        (3000, {"kept": ("layers",)}),
    ],
)
def test_where_a_small_network_is_not_tried(limit, facts):
    assert Machine({"small network": 0.1}, **facts).search(limit).get("trunk") != "resnet18"


def test_a_stop_between_the_two_small_trials_repeats_neither():
    gains, log = {"small network": 0.01}, Log("")
    with pytest.raises(Killed):
        Machine(gains, trials_until_killed=1).search(3000, log)
    assert (second := Machine(gains)).search(3000, log)["trunk"] == "resnet18"
    assert len(second.tried) == 1 and len(log.entries) == 3


def test_a_faster_machine_affords_more():
    slow, fast = (Machine({"trunk": 0.05}, each) for each in (0.1, 0.003))
    assert not slow.changes(450) and "trunk" in fast.changes(450)
    assert slow.verdict("a wider trunk") == NO_TIME


def test_the_users_flags_stay():
    gains = {"image_size": 0.05, "context": 0.05, "epochs": 0.05}
    machine = Machine(gains, kept=("image_size", "context", "learning_rate", "trunk"))
    assert "epochs" in machine.changes(3000)
    for flags in machine.tried:
        assert flags["image_size"] == 252 and not {"context", "learning_rate"} & set(flags)


def test_a_candidate_that_fails_is_passed_over():
    machine = Machine({"offline": 0, "trunk": 0.05, "context": 0.02})
    assert machine.changes(3000) == {"context": True}
    assert "no connection" in machine.verdict("a wider trunk")


def test_few_labels_get_the_names_even_if_no_trial_can_judge_them():
    flags = {"sizes": Sizes(40, classes=5), "most_images": 0, "wants_names": True}
    assert Machine(**flags).changes(600) == {"names": True}
    assert Machine(**flags).changes(28) == {}


def test_the_names_cost_as_much_beside_a_small_model():
    machine = Machine(sizes=Sizes(800, classes=5), most_images=0, wants_names=True)
    small = machine.shape({"image_size": 112, "layers": "6"})
    beside_default = Timing(features=0.25).scaled(machine.first, machine.first).names
    assert 0.55 < beside_default < Timing(features=0.028).scaled(small, small).names < 1


def test_a_short_limit_gets_a_smaller_model_and_a_shorter_one_the_least_that_would_do():
    machine = Machine()
    assert machine.changes(75)["image_size"] < 252 and machine.now <= 75
    with pytest.raises(UserError, match="too short") as refusal:
        (machine := Machine()).search(10)
    assert not machine.tried and not machine.log.entries
    least = int(re.findall(r"=(\d+)", str(refusal.value))[-1])
    assert Machine().changes(least)["layers"]
    with pytest.raises(UserError, match="too short"):
        Machine().search(0.8 * least)


def test_a_model_that_is_cut_down_still_uses_most_of_the_time():
    for limit in range(130, 600, 15):
        machine = Machine(image_seconds=0.2, most_images=0)
        machine.search(limit)
        assert 0.72 * limit < machine.now <= limit


def test_a_killed_search_goes_on_without_repeating_a_trial(tmp_path):
    gains, path, log = {"image_size": 0.03, "context": 0.02}, tmp_path / "log", Log("ours")
    (whole := Machine(gains)).search(3000)
    with pytest.raises(Killed):
        (first := Machine(gains, trials_until_killed=4)).search(3000, log, lambda _: log.save(path))
    second = Machine(gains)
    second.cached = first.cached
    assert second.search(3000, Log.open(path, "ours"))["context"]
    assert first.tried + second.tried == whole.tried
    assert second.log.spent == pytest.approx(whole.log.spent)
    assert not Log.open(path, "another command").entries
    path.write_text(path.read_text()[:100])
    assert not Log.open(path, "ours").entries


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(
            ["names", "image_size", "layers", "trunk", "epochs", "context", "small network"]
        ),
        st.sampled_from([-0.03, 0.02, 0.05]),
    ),
    st.sampled_from([0.002, 0.03, 0.25]),
    st.sampled_from([Sizes(1500, 400, 500), Sizes(1500), Sizes(20_000, 0, 5000)]),
    st.sampled_from([0.7, 1, 3]),
    st.sampled_from([100, 300, 600, 1800, 5000]),
)
def test_the_limit_holds_and_the_winner_is_no_worse_than_the_start(
    gains, each, sizes, surprise, limit
):
    machine = Machine(gains, each, sizes, surprise=surprise)
    try:
        winner = machine.search(limit)
    except UserError:
        return
    start = next(each.flags for each in machine.log.entries if each.is_kept)
    assert machine.score(winner) >= machine.score(start)
    assert machine.now <= 1.1 * limit or (surprise > 1 and start != machine.first_flags)
