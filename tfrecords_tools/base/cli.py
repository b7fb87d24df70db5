"""Runs a binary: absl flags from a frozen dataclass, and one message for a user's mistake."""

import dataclasses
import os
import signal
import sys
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from absl import flags

from tfrecords_tools.base.errors import UserError

Options = TypeVar("Options")

_DEFINERS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def flag(default: Any, help: str, *, choices: Sequence[str] = ()) -> Any:
    """A dataclass field that is also a flag, so its name, default and help stand in one place."""
    return dataclasses.field(default=default, metadata={"help": help, "choices": tuple(choices)})


def parse(options_type: type[Options], argv: Sequence[str]) -> tuple[Options, list[str]]:
    """Returns the options that `argv` (without the program's name) sets, and its other words."""
    values = _define(options_type)
    try:
        arguments = values(["", *argv])[1:]
    except flags.Error as error:
        raise UserError(f"{error}\nSee --help.") from error
    return options_type(**values.flag_values_dict()), arguments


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
        print(sys.modules[main.__module__].__doc__, _define(options_type).get_help(), sep="\n")
        sys.exit(0)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Unwinding, where the default is to die at once, removes half-written files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options, arguments = parse(options_type, argv)
        if arguments and not takes_arguments:
            raise UserError(f"Unexpected argument {arguments[0]!r}. Flags look like --name=value.")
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


def _define(options_type: Any) -> flags.FlagValues:
    values = flags.FlagValues()
    hints = typing.get_type_hints(options_type)
    for field in dataclasses.fields(options_type):
        kind = hints[field.name]
        if isinstance(kind, types.UnionType):
            kind = typing.get_args(kind)[0]
        help, choices = field.metadata["help"], field.metadata["choices"]
        where: dict[str, Any] = {"flag_values": values, "module_name": "Flags"}
        if choices:
            flags.DEFINE_enum(field.name, typing.cast(Any, field.default), choices, help, **where)
        else:
            _DEFINERS[kind](field.name, field.default, help, **where)
    return values
