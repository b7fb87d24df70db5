"""The values of `predict --to`, and the files that each writes."""

from pathlib import Path

from mlcls_tf.serving.tools import cvat, label_studio, xmp_sidecars
from tfrecords_tools.base.errors import UserError

WRITERS = {"labelstudio": label_studio.writer, "cvat": cvat.writer, "xmp": xmp_sidecars.writer}
# The default --output, and the ending of the file of settings that is written beside it.
_FILES = {
    "labelstudio": (Path("tasks.json"), ".config.xml"),
    "cvat": (Path("annotations.xml"), ".labels.json"),
}


def paths_of(to: str | None, output: Path | None) -> list[Path]:
    """The file of predictions and the file of settings, or nothing if the format has neither."""
    if to not in _FILES:
        return []
    default, ending = _FILES[to]
    output = output or default
    if output.suffix.lower() != default.suffix or output.is_dir():
        raise UserError(
            f"With --to={to}, --output={output} must be a file that ends in {default.suffix}."
        )
    return [output, output.with_suffix(ending)]
