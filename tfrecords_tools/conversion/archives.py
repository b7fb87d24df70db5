"""Unpacks tar and zip files, which may come from an untrusted source."""

import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

from tfrecords_tools.base.errors import UserError

_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
_CHUNK = 1 << 20
_SYMLINK_MODE = 0o12  # The top bits of a zip member's Unix mode.


def is_archive(path: Path) -> bool:
    """Whether `path` is a file with an archive's name."""
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpack(archive: Path, folder: Path) -> None:
    """Writes the archive's files below `folder`. Links and paths that lead out are refused."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if archive.suffix.lower() == ".zip":
            _unpack_zip(archive, folder)
        else:
            _unpack_tar(archive, folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise _damaged(archive, error) from error
    except RuntimeError as error:  # A password, or a compression that Python lacks.
        raise UserError(f"{archive}: {error}. Unpack it yourself, and pass the folder.") from error
    except OSError as error:
        if error.errno is None:  # From gzip or bzip2, not from the system.
            raise _damaged(archive, error) from error
        raise


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_room(archive, folder, sum(member.file_size for member in zipped.infolist()))
        for member in zipped.infolist():
            if member.external_attr >> 28 == _SYMLINK_MODE:
                raise _not_a_file(archive, member.filename)
            if not member.filename.endswith(("/", "\\")):
                with zipped.open(member) as content:
                    _write(content, _target(archive, folder, member.filename))


def _unpack_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isdir():
                continue
            content = tar.extractfile(member) if member.isfile() else None
            if content is None:
                raise _not_a_file(archive, member.name)
            if member.size > _CHUNK:
                _check_room(archive, folder, member.size)
            _write(content, _target(archive, folder, member.name))
        # tarfile mistakes a cut or garbled header for the end of the archive, and does not read
        # as far as a compressed stream's checksum. So both are checked here.
        stream = tar.fileobj
        if isinstance(stream, io.BufferedReader):
            stream.seek(tar.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end marker")
        else:
            while stream.read(_CHUNK):
                pass


def _target(archive: Path, folder: Path, name: str) -> Path:
    path = PureWindowsPath(name)  # It understands both kinds of slash, and drive letters.
    if path.anchor or ".." in path.parts or not path.parts:
        raise UserError(f"{archive}: its member {name!r} would be written outside its folder.")
    return folder.joinpath(*path.parts)


def _write(content: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file, _CHUNK)


def _check_room(archive: Path, folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"Unpacking {archive} needs {size:,} bytes, and the disk has {free:,} free. "
            "Free some space, or put --records_dir on another disk."
        )


def _not_a_file(archive: Path, name: str) -> UserError:
    return UserError(
        f"{archive}: its member {name!r} is a link or a device, and only files are unpacked. "
        "If you trust the archive, unpack it yourself and pass the folder."
    )


def _damaged(archive: Path, error: Exception) -> UserError:
    cause = str(error).splitlines()[0].rstrip(":")
    return UserError(f"{archive} is cut short or damaged ({cause}). Delete it and get it again.")
