import hashlib
import http.server
import io
import tarfile
import threading

import pytest
from PIL import Image

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import downloads
from tfrecords_tools.conversion.downloads import Benchmark, Download, fetch
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.sources.options import SourceOptions

DATA = bytes(range(250)) * 4


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves its server's files, well or badly as the first part of the path says."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((manner, asked))
        start = 0 if manner == "whole" else asked
        body = (DATA[::-1] if manner == "wrong" else self.server.files[name])[start:]
        if manner == "gone" or not body:
            self.send_error(404 if body else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "text/html" if manner == "page" else "application/x-tar")
        self.end_headers()
        self.wfile.write(body[:300] if manner == "drops" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {"a.tar": DATA}, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def wanted(server, *manners, name="a.tar"):
    mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{manner}/" for manner in manners)
    return (Download(name, mirrors, hashlib.sha256(server.files[name]).hexdigest()),)


def test_mirrors_are_tried_in_turn_and_the_file_is_kept(server, tmp_path):
    for _ in range(2):
        (path,) = fetch(wanted(server, "gone", "page", "wrong", "good"), tmp_path)
        assert path.read_bytes() == DATA
    assert server.requests == [("gone", 0), ("page", 0), ("wrong", 0), ("good", 0)]


@pytest.mark.parametrize("manner", ["good", "whole"])
def test_an_interrupted_download_says_what_to_do_and_goes_on(server, tmp_path, manner):
    with pytest.raises(UserError, match=f"(?s)after 300 of 1,000.*put it at {tmp_path}/a.tar"):
        fetch(wanted(server, "drops"), tmp_path)
    assert not (tmp_path / "a.tar").exists()
    assert fetch(wanted(server, manner), tmp_path)[0].read_bytes() == DATA
    assert server.requests[1:] == [(manner, 300)]


@pytest.mark.parametrize(
    ("left", "starts"), [(b"rubbish", [7, 0]), (DATA, [1000])], ids=["bad", "all"]
)
def test_what_an_earlier_attempt_left_is_checked(server, tmp_path, left, starts):
    (tmp_path / "a.tar.part").write_bytes(left)
    assert fetch(wanted(server, "good"), tmp_path)[0].read_bytes() == DATA
    assert [start for _, start in server.requests] == starts


def test_a_wrong_file_put_there_by_hand_is_named_and_kept(server, tmp_path):
    (tmp_path / "a.tar").write_bytes(b"mine")
    with pytest.raises(UserError, match="not the publishers' file"):
        fetch(wanted(server, "good"), tmp_path)
    assert (tmp_path / "a.tar").read_bytes() == b"mine"


def tar_of(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def test_a_benchmarks_archives_become_records(server, tmp_path, monkeypatch):
    photo = io.BytesIO()
    Image.new("RGB", (4, 4)).save(photo, "JPEG")
    server.files["images.tar"] = tar_of(
        {f"iaprtc12/images/00/{number}.jpg": photo.getvalue() for number in (1, 2)}
    )
    server.files["split.tar"] = tar_of(
        {
            "iaprtc12_dictionary.txt": b"sea\nsky\n",
            "iaprtc12_train_list.txt": b"00/1\n",
            "iaprtc12_test_list.txt": b"00/2\n",
            "iaprtc12_train_annot.hvecs": b"\2\0\1\0\1\0",
            "iaprtc12_test_annot.hvecs": b"\2\0\0\0\1\0",
        }
    )
    both = wanted(server, "good", name="images.tar") + wanted(server, "good", name="split.tar")
    monkeypatch.setitem(downloads.BENCHMARKS, "iaprtc12", Benchmark("iaprtc12", both))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for _ in range(2):
        records = Records(ensure_records(SourceOptions(download="iaprtc12")))
        assert records.examples("train+test").states.tolist() == [[1, 1], [0, 1]]
    assert len(server.requests) == 2
