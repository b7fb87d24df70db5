import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.limits import read_annotation


def test_an_annotation_is_read_up_to_the_limit(tmp_path):
    (tmp_path / "a.json").write_bytes(b"1234")
    assert read_annotation(tmp_path / "a.json", limit=4) == b"1234"
    with pytest.raises(UserError, match=r"a\.json: 4 bytes is past the limit of 3"):
        read_annotation(tmp_path / "a.json", limit=3)
    with pytest.raises(UserError, match="not a regular file"):
        read_annotation(tmp_path)
