"""Draws stored images with their labels and masks, to check a conversion by eye.

mlcls preview --records_dir=records --output=preview.png
"""

import dataclasses

from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError

_MAX_COUNT = 400


@dataclasses.dataclass(frozen=True)
class PreviewOptions:
    """Which records to draw, and where to."""

    records_dir: str | None = cli.flag(None, "The TFRecords.")
    output: str = cli.flag("preview.png", "The picture to write: a .png or a .jpg file.")
    split: str | None = cli.flag(None, "A split, or a sum such as train+val. Default: the first.")
    count: int = cli.flag(24, "How many images to draw. They are chosen to show many classes.")


def main(options: PreviewOptions) -> None:
    from tfrecords_tools.images import contact_sheet
    from tfrecords_tools.reading import Records

    if not options.records_dir:
        raise UserError("Pass --records_dir, the folder that the conversion printed.")
    if not 1 <= options.count <= _MAX_COUNT:
        raise UserError(f"--count must be from 1 to {_MAX_COUNT}, and is {options.count}.")
    output = cli.path_of(options.output)
    contact_sheet.check_output(output)
    records = Records(cli.path_of(options.records_dir))
    split = options.split or next(iter(records.splits))
    examples = records.examples(split)
    shown = examples.subset(contact_sheet.choose(examples.states, options.count))
    contact_sheet.save(contact_sheet.draw(shown, records.classes), output)
    print(f"Preview of {len(shown)} of the {len(examples):,} images in {split}: {output}")


def run() -> None:
    cli.run(PreviewOptions, main)


if __name__ == "__main__":
    run()
