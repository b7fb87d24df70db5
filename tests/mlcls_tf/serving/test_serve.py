"""The serve command, with a real model."""

import contextlib
import io
import json
import subprocess
import sys

import pytest
from PIL import Image

from mlcls_tf import predict, serve
from mlcls_tf.jobs import local_server
from mlcls_tf.jobs.predict_config import PredictConfig
from mlcls_tf.jobs.server.options import ServeOptions
from mlcls_tf.serving.comparison import dead_leaves
from tests.mlcls_tf.jobs.server.support import Client, form
from tfrecords_tools.base.errors import UserError


def test_it_gives_predicts_rows_and_stops_cleanly(tiny_model, tmp_path):
    flags = [f"--model_dir={tiny_model()}", "--port=0", "--top_k=2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", "mlcls_tf.serve", *flags], **pipes) as process:
        try:
            files = []
            for pixels, kind in zip(dead_leaves(3, 80), ("JPEG", "PNG", "WEBP"), strict=True):
                Image.fromarray(pixels).save(file := io.BytesIO(), kind)
                (tmp_path / f"{len(files)}.jpg").write_bytes(file.getvalue())
                files.append(file.getvalue())
            output = tmp_path / "tags.jsonl"
            config = PredictConfig(model_dir=str(tiny_model()), output=str(output), top_k=2)
            predict.main(config, [str(tmp_path)])

            address, _, port = process.stdout.readline().rstrip("/\n").rpartition(":")
            assert address == "Serving 5 classes at http://127.0.0.1"
            with contextlib.closing(Client(int(port))) as client:
                status, (*rows, cut) = client.post(*form(*files, files[0][:-200]))
            process.terminate()
            assert process.wait(timeout=60) == 0
            assert process.stdout.read().endswith("answered.\nStopped.\n")
        finally:
            process.kill()
    assert status == 200 and cut["image"] == "3.jpg" and "truncated" in cut["error"]
    for at, (row, line) in enumerate(zip(rows, output.read_text().splitlines(), strict=True)):
        expected = json.loads(line)
        scores = pytest.approx(expected["scores"], abs=1e-4)
        assert row == expected | {"image": f"{at}.jpg", "scores": scores}


def test_a_busy_port_is_named_before_the_model_is_loaded():
    with local_server.listen(0) as taken, pytest.raises(UserError, match="is in use"):
        serve.main(ServeOptions(model_dir="missing", port=taken.getsockname()[1]))


def test_an_empty_host_does_not_mean_every_address():
    with pytest.raises(UserError, match="--host is empty"):
        ServeOptions(host="")


@pytest.mark.parametrize("module", ["python_multipart", "starlette", "uvicorn"])
def test_the_missing_extra_is_named(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf'needs {module}.*"\.\[serve\]"'):
        serve.main(ServeOptions())
