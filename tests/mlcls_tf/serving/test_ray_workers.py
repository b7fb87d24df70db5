import contextlib
import importlib.util
import os
import select
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.mlcls_tf.serving.photos import NAMES, lines
from tfrecords_tools.base.errors import UserError


def test_the_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(UserError, match=r'pip install "\.\[ray\]"'):
        run("--ray=local", "--output=tags.csv", "photos")
    with pytest.raises(UserError, match="needs --output"):
        run("--ray=local", "photos")


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_a_killed_worker_loses_no_row_and_repeats_none(run, tiny_model, request):
    assert run("--top_k=1", "--output=plain.jsonl", "photos") == 0
    plain = lines("plain.jsonl")
    Path("many").mkdir()
    names = [shutil.copy(NAMES[at % 3], f"many/{at:04}.png") for at in range(900)]
    Path("many/0500_empty.png").touch()
    flags = ["--ray=local", "--top_k=1", "--output=tags.jsonl", "--heatmaps=maps", "many"]
    # Any web request of Ray's would come to this proxy, which never answers.
    with socket.create_server(("127.0.0.1", 0)) as proxy, Path("log").open("w") as log:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        settings = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
        settings["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 2, "GPU": 0}'
        settings["PYTHONPATH"] = str(Path(__file__).parents[3])
        job = psutil.Popen(
            [sys.executable, "-m", "mlcls_tf.predict", f"--model_dir={tiny_model()}", *flags],
            env=os.environ | settings,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        request.addfinalizer(lambda: job.poll() is None and job.kill())
        deadline, drawing = time.monotonic() + 500, []
        while not drawing:  # A scratch file's name tells which worker is in the middle of a task.
            assert job.poll() is None and time.monotonic() < deadline, Path("log").read_text()
            time.sleep(0.005)
            drawing = [int(path.name.split("-")[1]) for path in Path("maps").glob(".partial-*")]
        workers, listening = {}, set()
        for child in job.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                listening |= {c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"}
                if "MapWorker" in " ".join(child.cmdline()):
                    workers[child.pid] = child
        workers[drawing[0]].kill()
        assert job.wait(500) == 1, Path("log").read_text()
        assert not select.select([proxy], [], [], 0)[0]
    assert len(workers) == 2
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "0500_empty.png: the file is empty" in Path("log").read_text()
    found = lines("tags.jsonl")
    assert [line["image"] for line in found] == names
    for at, line in enumerate(found):
        assert line["scores"] == pytest.approx(plain[at % 3]["scores"], abs=1e-4)
    assert len(list(Path("maps").glob("[!.]*.jpg"))) == len(names)
