import numpy as np
import pytest
from PIL import Image

from tfrecords_tools import preview
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.images import contact_sheet
from tfrecords_tools.preview import PreviewOptions
from tfrecords_tools.sources.options import SourceOptions


@pytest.fixture
def records_dir(tmp_path):
    """One black image, with a box on its right half and many tags."""
    source = tmp_path / "source"
    source.mkdir()
    Image.new("RGB", (40, 30)).save(source / "a.png")
    tags = "".join(f"<object><name>tag {number}</name></object>" for number in range(30))
    (source / "a.xml").write_text(
        f"<annotation>{tags}<object><name>cat</name><bndbox><xmin>21</xmin><ymin>1</ymin>"
        "<xmax>40</xmax><ymax>30</ymax></bndbox></object></annotation>"
    )
    return str(ensure_records(SourceOptions("voc", str(source), str(tmp_path / "records"))))


@pytest.mark.parametrize("name", ["sheet.png", "sheet.JPG"])
def test_the_mask_is_tinted_and_an_earlier_preview_is_replaced(records_dir, tmp_path, name):
    for _ in range(2):
        preview.main(PreviewOptions(records_dir, str(tmp_path / name)))
    pixels = np.asarray(Image.open(tmp_path / name))
    np.testing.assert_allclose(pixels[110, [80, 220]], [[0, 0, 0], [60, 49, 15]], atol=3)
    assert pixels[245:].max() > 200  # The labels.


def test_a_users_file_is_not_overwritten(records_dir, tmp_path):
    photo = tmp_path / "source" / "a.png"
    before = photo.read_bytes()
    with pytest.raises(UserError, match="not known as an earlier output"):
        preview.main(PreviewOptions(records_dir, str(photo)))
    assert photo.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output": "a.txt"}, "must end in"), ({"count": 0}, "--count"), ({"split": "x"}, "no split")],
)
def test_wrong_flags(records_dir, options, message):
    with pytest.raises(UserError, match=message):
        preview.main(PreviewOptions(records_dir, **options))


def test_the_choice_shows_rare_classes():
    states = np.zeros((100, 3), np.int8)
    states[:, 0] = states[37, 1] = 1
    assert contact_sheet.choose(states, 3) == [0, 37, 99]
    assert contact_sheet.choose(states, 400) == list(range(100))
