import dataclasses
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base import cli, usage
from tfrecords_tools.base.errors import UserError


@dataclasses.dataclass(frozen=True)
class Options:
    verbose: bool = cli.flag(False, "Says more.")
    rate: float = cli.flag(0.5, "The rate.", group="Training")
    loss: str = cli.flag("sigmoid", "The loss.", choices=("sigmoid", "softmax"), group="Model")
    source: str | None = cli.flag(None, "The photos. " * 20, group="Start here")
    epochs: int | None = cli.flag(None, "How many passes.", group="Training")
    flips: bool = cli.flag(True, "Mirrors images.", group="Training")
    classes: str | None = cli.flag(None, "The names.", group="Start here", commas=True)


def from_keywords(**keywords):
    options, arguments = cli.parse(Options, cli.as_argv(Options, keywords))
    assert not arguments
    return options


def test_help_lists_groups_and_flags_in_order_of_declaration(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = usage.page("Does a job.\n", Options).splitlines()
    assert [
        line.split("  ")[1] if line[0] == " " else line for line in lines if line[:3].strip()
    ] == [
        *["Does a job.", "Start here:", "--source=...", "--classes=..."],
        *["Training:", "--rate=0.5", "--epochs=...", "--[no]flips", "Model:", "--loss=sigmoid"],
        *["Other flags:", "--verbose", "--flagfile=FILE"],
    ]
    assert max(map(len, lines)) <= 80
    assert any(line.endswith("The loss. One of: sigmoid, softmax.") for line in lines)


def test_keywords_take_paths_lists_and_numpy_numbers():
    options = from_keywords(
        source=Path("a b/c"), classes=["cat", "hot dog"], epochs=np.int64(3), rate=1, flips=False
    )
    assert options == Options(
        source=str(Path("a b/c")), classes="cat,hot dog", epochs=3, rate=1.0, flips=False
    )


@given(st.text(), st.integers(), st.floats(allow_nan=False), st.booleans())
def test_keywords_keep_their_values(source, epochs, rate, flips):
    keywords = {"source": source, "epochs": epochs, "rate": rate, "flips": flips}
    assert from_keywords(**keywords) == Options(**keywords)


def test_keywords_override_a_flagfile_wherever_it_stands(tmp_path):
    (tmp_path / "a.flags").write_text("--epochs=7\n--rate=0.25\n--loss=softmax\n")
    options = from_keywords(epochs=2, loss=None, flagfile=tmp_path / "a.flags")
    assert options == Options(epochs=2, rate=0.25, loss="softmax")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epoch": 3}, "Unknown flag 'epoch'. Did you mean: epochs"),
        ({"epochs": 2.5}, "epochs=2.5 must be a whole number"),
        ({"epochs": True}, "epochs=True must be a whole number"),
        ({"rate": "fast"}, "rate='fast' must be a number"),
        ({"flips": "no"}, "must be True or False"),
        ({"source": ["a", "b"]}, "must be a string or a path"),
        ({"classes": ["a,b"]}, "without a comma, not 'a,b'"),
        ({"loss": "hinge"}, r"sigmoid\|softmax"),
        ({"flagfile": "absent.flags"}, "absent.flags"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    with pytest.raises(UserError, match=message):
        from_keywords(**keywords)
