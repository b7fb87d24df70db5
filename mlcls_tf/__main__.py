"""A multi-label image tagger: what is in an image, and where.

mlcls COMMAND [FLAGS]
mlcls COMMAND --help
"""

import difflib
import importlib
import sys

from tfrecords_tools.base import usage

# Each module has `run()`, and a docstring whose first line says what the command does.
COMMANDS = {
    "train": "mlcls_tf.train",
    "label": "mlcls_tf.label",
    "predict": "mlcls_tf.predict",
    "serve": "mlcls_tf.serve",
    "suggest": "mlcls_tf.suggest",
    "evaluate": "mlcls_tf.evaluate",
    "compare": "mlcls_tf.compare",
    "export": "mlcls_tf.export",
    "clean": "mlcls_tf.clean",
    "convert": "tfrecords_tools.convert",
    "preview": "tfrecords_tools.preview",
}


def run() -> None:
    """Runs the command that the first argument names, or lists the commands."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in COMMANDS:
        sys.argv[1:] = arguments
        importlib.import_module(COMMANDS[name]).run()
    elif name in ("--help", "-h", "help"):
        rows = [(command, _summary(module)) for command, module in COMMANDS.items()]
        print(__doc__, "Commands:", usage.columns(rows, indent=12), sep="\n")
    else:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"Start with one of: {', '.join(COMMANDS)}."
        )
        sys.exit(f"Error: {name!r} is not a command. {hint}")


def _summary(module: str) -> str:
    return (importlib.import_module(module).__doc__ or "").partition("\n")[0]


if __name__ == "__main__":
    run()
