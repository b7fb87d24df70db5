"""Two real workers on loopback."""

import dataclasses
import json
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from mlcls_tf.jobs.training import train
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.cluster import Cluster
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import records_of_rows
from tfrecords_tools.reading import Records


@pytest.fixture
def start_workers(start_train):
    def start(*configs):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
        settings = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
        pairs = zip((configs[0], configs[-1]), settings, strict=True)
        return [start_train(config, TF_CONFIG=json.dumps(each)) for config, each in pairs]

    return start


def assert_lost_its_peer(process):
    status, output = process.result()
    assert status == 1 and "Traceback" not in output, output
    assert output.splitlines()[-1].startswith("Error: Another worker has stopped"), output


def test_two_workers_stop_resume_and_match_one(
    warm_config, start_workers, tmp_path, read_scores, no_monitor
):
    # Batches of 7 and 6 images, which two workers share unevenly.
    config = dataclasses.replace(
        warm_config, head_epochs=6, epochs=1, dropout=0, batch_size=7, optimizer="sgd"
    )
    config = dataclasses.replace(config, learning_rate=1e-4, head_learning_rate=1e-4)
    model_dir = Path(config.model_dir)

    workers = start_workers(config)
    workers[1].run_until(model_dir, "checkpoints/head/*-*[0-9].npz")
    workers[1].terminate()
    for status, output in [each.result() for each in workers]:
        assert status == 128 + signal.SIGTERM and "Stopped while training the head" in output, (
            output
        )
    assert len(list(Path(config.cache_dir).rglob("*.0"))) == 72

    workers = start_workers(config)
    workers[0].run_until(model_dir, "checkpoints/network/[!.]*.npz")
    workers[0].kill()
    assert "Resuming training the head" in workers[0].result()[1]
    assert_lost_its_peer(workers[1])

    chief, other = (each.result() for each in start_workers(config))
    assert (chief[0], other[0]) == (0, 0), chief[1] + other[1]
    assert "Report:" in chief[1] and "Report:" not in other[1]
    assert len(list(model_dir.glob("logs/validation/*"))) == 1
    assert json.loads((model_dir / "summary.json").read_text())["replicas"] == 2

    alone = tmp_path / "alone"
    train(dataclasses.replace(config, model_dir=str(alone), cache_dir=str(tmp_path / "own")))
    expected, found = read_scores(alone), read_scores(model_dir)
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)
    ours, theirs = (
        arrays.load_weights(Path(each) / "model/weights.safetensors") for each in (model_dir, alone)
    )
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, err_msg=name)


def test_a_mistake_that_only_the_chief_sees_ends_both(warm_config, start_workers):
    Path(warm_config.model_dir).mkdir(parents=True)
    (Path(warm_config.model_dir) / "thesis.tex").touch()
    chief, other = start_workers(warm_config)
    status, output = chief.result()
    assert status == 1 and "thesis.tex" in output and "Traceback" not in output
    assert_lost_its_peer(other)


def test_workers_with_different_records_refuse_to_train(warm_config, start_workers, tiny_records):
    examples = Records(tiny_records).examples("val+test")

    def labelled(shift):
        rows = [(examples.image(at), ["ab"[(at // shift) % 2]]) for at in range(48)]
        return dataclasses.replace(warm_config, records_dir=str(records_of_rows(rows)))

    for status, output in [each.result() for each in start_workers(labelled(1), labelled(2))]:
        assert status == 1 and "the same records" in output and "Traceback" not in output, output
    assert not Path(warm_config.model_dir).exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("{'cluster': {}}", "double quotes"),
        ('{"cluster": {"worker": ["a", "b"]}}', "lacks 'task'"),
        ('{"cluster": {"worker": ["a"], "ps": ["b"]}}', "not ps"),
        ('{"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 2}}', "index 2"),
    ],
)
def test_a_wrong_tf_config_is_named(monkeypatch, settings, cause):
    monkeypatch.setenv("TF_CONFIG", settings)
    with pytest.raises(UserError, match=f"TF_CONFIG.*{cause}"):
        Cluster()
