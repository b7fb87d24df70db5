"""Says whether one model is better than another, and on which classes and photos.

mlcls compare my_model/previous my_model
mlcls compare old_model new_model --source=new_labelled_photos
"""

from mlcls_tf.jobs.config import CompareConfig
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError


def main(config: CompareConfig, arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise UserError("Name two model folders, the old one first: mlcls compare OLD NEW.")

    quiet.import_tensorflow()
    from mlcls_tf.jobs.comparison import compare

    compare(config, *map(cli.path_of, arguments))


def run() -> None:
    cli.run(CompareConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
