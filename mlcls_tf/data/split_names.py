"""How flags name splits. This is apart from `splits` so that reading flags loads no SciPy."""

VALIDATION = "val"


def split_names(splits: str | None) -> list[str]:
    """The terms of a sum of splits, such as `train+val`."""
    return [name.strip() for name in splits.split("+")] if splits else []
