"""Logical devices must be set up before TensorFlow starts, so this runs in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from mlcls_tf.model.folder import StoredModel
from tests.mlcls_tf.serving.photos import PIXELS

SCRIPT = """
import json, sys
from mlcls_tf.runtime import quiet
quiet.import_tensorflow()
import tensorflow as tf
tf.config.set_visible_devices([], "GPU")
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import mlcls_tf
from mlcls_tf.serving.replicas import Replicas
from tests.mlcls_tf.serving.photos import PIXELS

def spy(self, images, real=Replicas.__call__):
    found = real(self, images)
    ran_on.append(found["logits"].backing_device[-5:])
    held_on[:] = [
        sorted({weight.value.device[-5:] for weight in model.named_weights().values()})
        for model in self.models.values()
    ]
    return found

ran_on, held_on, Replicas.__call__ = [], [], spy
tagger = mlcls_tf.load(sys.argv[1])
tagger.batch_size = 2
found = tagger.predict_many(PIXELS[at % 3] for at in range(8))
print(json.dumps([[list(each.scores.values()) for each in found], ran_on, held_on]))
"""


def test_each_device_has_its_own_weights_and_takes_its_share(tiny_model):
    folder = tiny_model("dinov2")
    command = [sys.executable, "-c", SCRIPT, folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stderr
    scores, ran_on, held_on = json.loads(done.stdout)
    assert sorted(ran_on) == ["CPU:0", "CPU:0", "CPU:1", "CPU:1"]
    assert held_on == [["CPU:0"], ["CPU:1"]]
    wanted = StoredModel.open(folder).load()(np.float32(PIXELS[:2]))["scores"].numpy()
    np.testing.assert_allclose(np.array(scores)[[0, 1, 3, 4, 6, 7]], [*wanted] * 3, atol=2e-3)
