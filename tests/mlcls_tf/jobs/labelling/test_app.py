"""The server, as the page and other programs on this machine meet it."""

import io
import json
import subprocess
import sys

import pillow_heif
import pytest
from PIL import ExifTags, Image

from mlcls_tf.jobs import local_server
from tests.mlcls_tf.jobs.labelling.support import Client, saved, session_of, until
from tfrecords_tools.base.errors import UserError


def test_other_sites_are_refused(serve, model):
    _, client = serve()
    own = client.address.rstrip("/")
    changes = [["train/red0.png", "red", 2, 1]]
    answer = json.dumps({"project": client.status["project"], "changes": changes}).encode()
    photo = f"photos/{client.status['run']}/small/0"
    for headers in [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ]:
        assert client.fetch("api/answer", answer, **headers)[0] == 403
        assert client.fetch(photo, **headers)[0] == 403
    assert not saved(model)
    assert client.fetch("api/answer", answer, Origin=own)[0] == 200 and saved(model)
    status, headers, _ = client.fetch("", Host="localhost:9000", Sec_Fetch_Site="cross-site")
    policy = headers["Content-Security-Policy"]
    assert status == 200 and "default-src 'none'" in policy and "unsafe" not in policy


def test_it_listens_on_loopback_and_names_a_busy_port():
    with local_server.listen(0, 0) as first:
        host, port = first.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(UserError, match=f"--port={port} is in use"):
            local_server.listen(port, 0)
        with local_server.listen(None, port) as second:
            assert second.getsockname()[1] != port


def test_only_the_sources_photos_are_served_and_they_are_upright(serve, tmp_path):
    folder, wide, exif = tmp_path / "mixed", Image.new("RGB", (64, 32), "red"), Image.Exif()
    (folder / "test").mkdir(parents=True)
    exif[ExifTags.Base.Orientation] = 6
    wide.save(folder / "a.jpg", exif=exif)
    wide.save(folder / "b.tiff")
    pillow_heif.from_pillow(wide).save(folder / "c.heic")
    (folder / "d.jpg").write_text("no picture")
    wide.save(folder / "test" / "e.png")
    _, client = serve(folder)
    base = f"photos/{client.status['run']}/large"
    sizes = [Image.open(io.BytesIO(client.fetch(f"{base}/{row}")[2])).size for row in range(3)]
    assert sizes == [(32, 64), (64, 32), (64, 32)]
    assert client.fetch(f"{base}/3")[0] == 422
    for path in (f"{base}/4", f"{base}/-1", f"{base}/a.jpg", "photos/old/large/0", "static/app.py"):
        assert client.fetch(path)[0] == 404
    assert len(client.call("photos", keep=[], count=9)["cards"]) == 3


def test_a_malformed_request_changes_nothing(serve, model):
    _, client = serve()
    assert client.fetch("api/answer", b"{")[0] == client.fetch("api/answer", b"[]")[0] == 400
    for action, body in [
        ("answer", {"changes": [["train/red0.png", "red", 2, 1], ["train/red0.png", "red", 2, 7]]}),
        ("answer", {"changes": [["train/red0.png", "red", 2, 1]], "project": "another"}),
        ("photos", {"keep": [12], "count": 1}),
        ("photos", {"keep": [], "count": 1, "run": "earlier"}),
        ("maps", {"row": -1, "tags": ["red"]}),
        ("add", {"name": " ", "description": ""}),
        ("nothing", {}),
    ]:
        assert "error" in client.call(action, **body)
    assert not saved(model)


def test_two_tabs_get_different_photos_until_one_closes(serve):
    _, client = serve()

    def rows(tab):
        return [card["row"] for card in client.call("photos", tab=tab, keep=[], count=7)["cards"]]

    first, second = rows("one"), rows("two")
    assert sorted(first + second) == list(range(12))
    client.call("release", tab="one")
    assert len(rows("two")) == 7


def test_doubts_csv_comes_first_and_a_settled_doubt_stays_settled(serve, photos, model):
    table = photos / "tags.csv"
    table.write_text(
        "image,split,red\nred0.png,train,1\nred3.png,train,0\ngreen1.png,train,0\nred6.png,test,0\n"
    )
    with session_of(table, model):
        (model / "eval" / "val").mkdir(parents=True)
    (model / "eval" / "val" / "doubts.csv").write_text(
        "image,class,label,score\nred6.png,red,absent,0.9\n../photos/green1.png,red,absent,0.8\n"
    )
    session, client = serve(table, None)
    doubts = client.call("doubts", skip=[], count=9)["doubts"]
    assert [(each["name"], each["score"]) for each in doubts] == [
        ("green1.png", 0.8),
        ("red3.png", 0.9),
    ]
    client.call("answer", changes=[["train/green1.png", "red", 0, 0]], reviewed=True)
    client.call("answer", changes=[["train/red3.png", "red", 0, 1]], reviewed=True)
    client.call("rename", tag="red", name="Red")
    assert session.store.notes.reviewed["Red"] == ["train/green1.png", "train/red3.png"]
    assert not client.call("doubts", skip=[[0, "Red"]], count=9)["doubts"]


def test_labelling_goes_on_if_the_model_cannot_be_loaded(serve):
    def fail(*_):
        raise UserError("Cannot download it.")

    _, client = serve(make_learner=fail)
    assert client.status["error"] == "Cannot download it."
    assert len(client.call("photos", keep=[], count=4)["cards"]) == 4
    assert len(client.call("candidates", tag="red", skip=[], count=9)["cards"]) == 9


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("import sys; sys.exit('Error: Too few.')", {"state": "failed", "error": "Too few."}),
        ("import os; os._exit(9)", {"state": "failed", "error": "It ended with status 9."}),
        (
            "import time; print(' 40%|##  | 00:02, 00:03 left: training'); time.sleep(99)",
            {"state": "running", "percent": 40, "detail": "Training, about 00:03 left"},
        ),
    ],
)
def test_finish_shows_its_progress_or_its_failure_and_keeps_the_labels(serve, model, script, shown):
    _, client = serve(script=script)
    assert "No photo has a tag" in client.call("finish")["error"]
    client.call("answer", changes=[["train/red0.png", "red", 2, 1]])
    client.call("finish")
    until(lambda: shown.items() <= client.call("status")["finish"].items())
    client.call("cancel")
    until(lambda: client.call("status")["finish"]["state"] != "running")
    assert saved(model)["red0.png"]["red"] == "1"


def run_label(photos, model, before):
    code = f"import sys; {before}; from mlcls_tf import label; label.run()"
    flags = [f"--source={photos}", f"--model_dir={model}", "--classes=red", "--port=0"]
    return subprocess.Popen(
        [sys.executable, "-c", code, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_the_command_serves_without_tensorflow_and_a_kill_loses_nothing(photos, model):
    with run_label(photos, model, "sys.modules['tensorflow'] = None") as process:
        try:
            client = Client(next(line for line in process.stdout if "http" in line).split()[1])
            client.call("answer", changes=[["train/red0.png", "red", 2, 1]])
        finally:
            process.kill()
    with session_of(photos, model):
        assert saved(model) == {"red0.png": {"split": "train", "red": "1"}}


def test_the_missing_extra_is_named(photos, model):
    with run_label(photos, model, "sys.modules['uvicorn'] = None") as process:
        assert 'pip install ".[label]"' in process.stdout.read()
    assert not model.exists()
