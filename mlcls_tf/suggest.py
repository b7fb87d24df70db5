"""Lists the photos that are most worth labelling next, with the tags proposed for them.

mlcls suggest --classes=cat,dog --count=50 --output=labels/train_1.csv photos/
mlcls suggest --model_dir=my_model --count=50 --output=labels/train_2.csv photos/
"""

import contextlib
import sys

from mlcls_tf.jobs.photo_arguments import find_photos
from mlcls_tf.jobs.suggest_config import SuggestConfig
from mlcls_tf.metrics.wording import counted
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, written


def main(config: SuggestConfig, arguments: list[str]) -> int:
    """Returns 1 if an image or a folder could not be read. The rest are still chosen from."""
    output = cli.path_of(config.output) if config.output else None
    photos, closed_folders = find_photos(arguments)
    if output and not config.overwrite:  # Before seconds of imports.
        written.check(output)

    quiet.import_tensorflow()
    from mlcls_tf.jobs.suggesting import Suggester
    from mlcls_tf.serving import outputs

    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the table alone.
        suggester = Suggester(config)
    with (
        outputs.table(output, suggester.classes, config.overwrite) as write_row,
        contextlib.redirect_stdout(sys.stderr),
    ):
        chosen, problems = suggester.choose(photos)
        for found in chosen:
            write_row(str(found.photo), found)

    lines = [f"Suggested {len(chosen):,} of {counted(len(photos), 'photo')}."]
    if len(chosen) < config.count:
        lines.append("The rest are labelled already, near copies, or unreadable.")
    if output:
        lines.append(f"Correct the labels in {output}, and train on them with the earlier ones.")
    print(*lines, file=sys.stderr)
    return int(problems + closed_folders > 0)


def run() -> None:
    cli.run(SuggestConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
