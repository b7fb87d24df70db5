"""Settings and fixtures that all tests share."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# Parallel test processes each keep to their own cores. TensorFlow would otherwise start a thread
# for every core in each, and those spin while they wait.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and sys.platform == "linux":
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % count :: count] or cores)

hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _private_user_cache(tmp_path_factory):
    """Keeps records and features out of the real cache, and hub downloads in it."""
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user_cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets, which are not ours to ship."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MLCLS_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real datasets here: set MLCLS_TEST_DATA to their folder")
    return folder


@pytest.fixture
def run_script(tmp_path):
    """Runs a file as each worker of a cluster on loopback. Gives each one's last line, as JSON."""
    started = []

    def run(path, workers):
        with contextlib.ExitStack() as stack:
            servers = [
                stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(workers)
            ]
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in servers]}
        for index in range(workers):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            settings = {"TF_CONFIG": json.dumps(config)} if workers > 1 else {}
            with (tmp_path / f"{index}.log").open("w") as log:
                started.append(
                    subprocess.Popen(
                        [sys.executable, path],
                        env=os.environ | settings,
                        stdout=subprocess.PIPE,
                        stderr=log,
                    )
                )
        outputs = [each.communicate(timeout=600)[0] for each in started]
        for index, process in enumerate(started):
            assert process.returncode == 0, (tmp_path / f"{index}.log").read_text()
        return [json.loads(each.splitlines()[-1]) for each in outputs]

    yield run
    for process in started:
        process.kill()
        process.wait()
