"""Lists the records, features and downloads in the user's cache, and frees them on request.

mlcls clean
mlcls clean --free=all

It never frees what a running job uses, nor files that this program did not write.
"""

import dataclasses

from tfrecords_tools.base import cli


@dataclasses.dataclass(frozen=True)
class CleanOptions:
    """What to free."""

    free: str | None = cli.flag(
        None,
        "What to free, separated by commas: all, records, features, downloads, or names from the "
        "list. Without this flag the cache is only listed.",
        commas=True,
    )


def main(options: CleanOptions) -> None:
    from mlcls_tf.jobs import cleaning

    if options.free:
        cleaning.free([name.strip().rstrip("/") for name in options.free.split(",")])
    else:
        cleaning.show()


def run() -> None:
    cli.run(CleanOptions, main)


if __name__ == "__main__":
    run()
