"""Runs a binary: absl flags from a frozen dataclass, and one message for a user's mistake."""

import dataclasses
import difflib
import numbers
import os
import signal
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from absl import flags

from tfrecords_tools.base import limits, memory_limit, usage
from tfrecords_tools.base.errors import UserError

Options = TypeVar("Options")

_DEFINERS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
# What a keyword argument may be for each type of flag, and the words for that in an error.
_ACCEPTED: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "a string or a path"),
}


def flag(
    default: Any, help: str, *, choices: Sequence[str] = (), group: str = "", commas: bool = False
) -> Any:
    """A dataclass field that is also a flag, so its name, default and help stand in one place.

    Args:
        default: The value when the flag is not given.
        help: What --help says about it.
        choices: The only values allowed, if there is such a list.
        group: The heading that --help lists it under. "Start here" comes first.
        commas: Whether it is a comma-separated string, which Python callers may give as a list.
    """
    metadata = {"help": help, "choices": tuple(choices), "group": group, "commas": commas}
    return dataclasses.field(default=default, metadata=metadata)


def parse(options_type: type[Options], argv: Sequence[str]) -> tuple[Options, list[str]]:
    """Returns the options that `argv` (without the program's name) sets, and its other words."""
    values = _define(options_type)
    try:
        arguments = values(["", *argv])[1:]
    except flags.Error as error:
        raise UserError(f"{error}\nSee --help.") from error
    return options_type(**values.flag_values_dict()), arguments


def named(options_type: Any, argv: Sequence[str]) -> set[str]:
    """The flags that an `argv` which `parse` accepts gives, even at their default values."""
    values = _define(options_type)
    values(["", *argv])
    return {name for name in values if values[name].present}


def as_argv(options_type: Any, keywords: Mapping[str, object]) -> list[str]:
    """The command line that Python keyword arguments stand for, to pass to `parse`.

    A value of None counts as not given. Other keywords override `flagfile`, in any order.
    """
    kinds = {"flagfile": str, **_kinds(options_type)}
    listed = {field.name for field in dataclasses.fields(options_type) if field.metadata["commas"]}
    argv = []
    for name, value in sorted(keywords.items(), key=lambda item: item[0] != "flagfile"):
        if name not in kinds:
            close = ", ".join(difflib.get_close_matches(name, kinds))
            raise UserError(f"Unknown flag {name!r}." + f" Did you mean: {close}?" * bool(close))
        if name in listed and isinstance(value, list | tuple):
            argv.append(f"--{name}={_joined(name, value)}")
        elif value is not None:
            argv.append(f"--{name}={_as_text(name, kinds[name], value)}")
    return argv


def run(
    options_type: type[Options],
    main: Callable[..., int | None],
    *,
    takes_arguments: bool = False,
    argv: Sequence[str] | None = None,
) -> NoReturn:
    """Calls `main(options)`, or `main(options, arguments)`, and exits with its status.

    A binary imports TensorFlow inside `main`, so that --help and flag errors answer at once.
    """
    argv = sys.argv[1:] if argv is None else argv
    if {"--help", "-h", "--helpfull", "--helpshort"} & set(argv):
        page = usage.page(sys.modules[main.__module__].__doc__ or "", options_type)
        sys.stdout.write(f"{page}\n")  # In one write, as `--help | head` soon stops reading.
        sys.exit(0)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # By default SIGTERM ends the process at once. Raising lets half-written files be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options, arguments = parse(options_type, argv)
        if arguments and not takes_arguments:
            raise UserError(f"Unexpected argument {arguments[0]!r}. Flags look like --name=value.")
        with memory_limit.explained():
            limits.configure_image_libraries()
            sys.exit(main(options, arguments) if takes_arguments else main(options))
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: Out of memory.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def path_of(value: str) -> Path:
    """The path in a flag. Neither shells nor flagfiles expand the tilde of `--name=~/x`."""
    return Path(value).expanduser()


def _kinds(options_type: Any) -> dict[str, type]:
    """The type of each flag, without the `| None` of one that may be unset."""
    hints = typing.get_type_hints(options_type)
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(options_type)}
    return {
        name: typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else kind
        for name, kind in kinds.items()
    }


def _define(options_type: Any) -> flags.FlagValues:
    values, kinds = flags.FlagValues(), _kinds(options_type)
    for field in dataclasses.fields(options_type):
        help, choices = field.metadata["help"], field.metadata["choices"]
        where: dict[str, Any] = {"flag_values": values, "module_name": "Flags"}
        if choices:
            flags.DEFINE_enum(field.name, typing.cast(Any, field.default), choices, help, **where)
        else:
            _DEFINERS[kinds[field.name]](field.name, field.default, help, **where)
    return values


def _as_text(name: str, kind: type, value: object) -> str:
    accepted, description = _ACCEPTED[kind]
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise UserError(f"{name}={value!r} must be {description}.")
    return os.fsdecode(value) if kind is str else str(kind(value))


def _joined(name: str, items: Sequence[object]) -> str:
    for item in items:
        if not isinstance(item, str) or "," in item:
            raise UserError(f"Each item of {name} must be a string without a comma, not {item!r}.")
    return ",".join(map(str, items))
