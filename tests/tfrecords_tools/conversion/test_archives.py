import io
import random
import tarfile
import zipfile

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.archives import unpack


def pack(path, members, link=False):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped:
            for name, data in members.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (0o120777 if link else 0o100644) << 16
                zipped.writestr(info, data)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:]) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(data), tarfile.SYMTYPE if link else tarfile.REGTYPE
            tar.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_files_come_out_with_either_slash(tmp_path, name):
    unpack(pack(tmp_path / name, {"./x/y.txt": b"1", "x\\z.txt": b"2"}), tmp_path / "out")
    found = {path.name: path.read_bytes() for path in (tmp_path / "out" / "x").iterdir()}
    assert found == {"y.txt": b"1", "z.txt": b"2"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("member", ["../escaped", "x/../../escaped", "..\\escaped", "{}/escaped"])
def test_nothing_is_written_outside(tmp_path, name, member):
    with pytest.raises(UserError, match="outside its folder"):
        unpack(pack(tmp_path / name, {member.format(tmp_path): b"1"}), tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_links_are_refused(tmp_path, name):
    with pytest.raises(UserError, match="'shortcut' is a link"):
        unpack(pack(tmp_path / name, {"shortcut": b""}, link=True), tmp_path / "out")


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("length", [0, 900, 1536, 1600])  # In a tar: a file, between two, a header.
def test_a_cut_archive_is_named(tmp_path, name, length):
    path = pack(tmp_path / name, {stem: random.Random(stem).randbytes(1024) for stem in "abc"})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=f"{name} is cut short or damaged"):
        unpack(path, tmp_path / "out")
