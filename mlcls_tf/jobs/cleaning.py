"""What `clean` does: lists the user's cache, or frees part of it."""

from mlcls_tf.jobs import cache_contents
from mlcls_tf.jobs.cache_contents import IN_USE, ONLY_COPY, Item, in_units
from tfrecords_tools.base import cache, files
from tfrecords_tools.base.errors import UserError

_GROUPS = ("all", "records", "features", "downloads")


def show() -> None:
    """Prints each item with its size, and how to free them."""
    items = cache_contents.items()
    if not items:
        print(f"The cache in {files.user_cache()} is empty.")
        return
    print(f"The cache in {files.user_cache()} holds {_total(items)}:")
    for item in items:
        print(_row(item) + (f"  (from {item.source})" if item.source else ""))
        if item.obstacle:
            print(f"{'':14}Kept: {_reason(item.obstacle)}")
    if spare := [item for item in items if not item.obstacle]:
        print(
            f"`mlcls clean --free=all` frees {_total(spare)}. To free less, give --free a kind "
            "(records, features, downloads) or a name above. A job that needs an item makes it "
            "again."
        )


def free(wanted: list[str]) -> None:
    """Frees the items that `wanted` names: `all`, kinds such as `records`, or single items."""
    items = cache_contents.items()
    known = {*_GROUPS, *(name for item in items for name in _names(item))}
    if unknown := [name for name in wanted if name not in known]:
        raise UserError(
            f"The cache holds nothing named {unknown[0]!r}. Give --free one of "
            f"{', '.join(_GROUPS)}, or a name that `mlcls clean` lists."
        )
    freed = []
    for item in (item for item in items if _names(item) & set(wanted)):
        obstacle = "" if item.obstacle == ONLY_COPY and item.name in wanted else item.obstacle
        if obstacle or not _remove(item):
            print(f"Kept {item.name}: {_reason(obstacle or IN_USE)}")
        else:
            print(_row(item))
            freed.append(item)
    print(f"Freed {_total(freed)}.")


def _remove(item: Item) -> bool:
    """Returns False if a job has claimed the item since it was listed."""
    with cache.no_new_claims():
        if cache.is_in_use(item.path):
            return False
        cache.forget(item.path)
        # Renaming is instant, so other jobs need not wait, and none can find half of the item.
        doomed = files.set_aside(item.path)
    files.remove(doomed)
    return True


def _names(item: Item) -> set[str]:
    return {"all", item.name.partition("/")[0], item.name}


def _reason(obstacle: str) -> str:
    return f"{obstacle}." + " Give its name to --free to free it." * (obstacle == ONLY_COPY)


def _row(item: Item) -> str:
    return f"{in_units(item.size):>10}  {item.name}"


def _total(items: list[Item]) -> str:
    return in_units(sum(item.size for item in items))
