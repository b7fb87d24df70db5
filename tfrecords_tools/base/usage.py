"""The text of --help: a binary's docstring, then its flags by group."""

import dataclasses
import shutil
import textwrap
from typing import Any

_FIRST_GROUP = "Start here"
_MAX_WIDTH = 100
_HELP_COLUMN = 28
_FLAGFILE = ("--flagfile=FILE", "Read flags from a file, one on each line. Later flags win.")


def page(docstring: str, options_type: Any) -> str:
    """Lists groups and their flags in the order of declaration, and flags of no group last."""
    groups: dict[str, list[tuple[str, str]]] = {_FIRST_GROUP: []}
    for field in dataclasses.fields(options_type):
        groups.setdefault(field.metadata["group"], []).append(_describe(field))
    others = [*groups.pop("", []), _FLAGFILE]
    groups["Other flags" if any(groups.values()) else "Flags"] = others
    sections = [f"{title}:\n{columns(rows)}" for title, rows in groups.items() if rows]
    return "\n\n".join([docstring.strip(), *sections])


def columns(rows: list[tuple[str, str]], indent: int = _HELP_COLUMN) -> str:
    """Each name with its description beside it, or below it if the name is too long."""
    width = max(min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH), 60)
    lines = []
    for name, description in rows:
        left = f"  {name}  "
        if len(left) > indent:
            lines.append(left.rstrip())
            left = ""
        for line in textwrap.wrap(description, width - indent, break_on_hyphens=False):
            lines.append(left.ljust(indent) + line)
            left = ""
    return "\n".join(lines)


def _describe(field: dataclasses.Field) -> tuple[str, str]:
    """A flag as it would be typed with its default, and its help."""
    help, choices = field.metadata["help"], field.metadata["choices"]
    if choices:
        help += f" One of: {', '.join(choices)}."
    if isinstance(field.default, bool) or field.type == bool | None:
        name = f"--{field.name}" if field.default is False else f"--[no]{field.name}"
        return name, help + " On by default." * (field.default is True)
    if field.default in (None, ""):
        return f"--{field.name}=...", help
    return f"--{field.name}={field.default}", help
