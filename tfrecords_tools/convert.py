"""Converts labelled images into sharded TFRecords, with a summary of counts and repairs.

mlcls convert --source=VOCdevkit/VOC2007 --records_dir=records
"""

from tfrecords_tools.base import cli
from tfrecords_tools.sources.options import SourceOptions


def main(options: SourceOptions) -> None:
    from tfrecords_tools.conversion.job import ensure_records

    ensure_records(options)


def run() -> None:
    cli.run(SourceOptions, main)


if __name__ == "__main__":
    run()
