"""Numbers and lists of names as the console and the report write them."""

from collections.abc import Iterable


def percent(value: float | None) -> str:
    """A fraction of 1 in percent, without the sign."""
    return "n/a" if value is None else f"{100 * value:.1f}"


def counted(number: int, noun: str) -> str:
    """Such as "1 image" or "2,000 classes"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Iterable[str], limit: int = 8) -> str:
    """The first `limit` items, and how many more there are."""
    items = list(items)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
