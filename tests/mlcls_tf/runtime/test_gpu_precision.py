import pytest
import tensorflow as tf

from mlcls_tf.runtime.precision import Runtime, choose_runtime


@pytest.mark.parametrize(
    ("capability", "policy"), [(6, "float32"), (7, "mixed_float16"), (9, "mixed_bfloat16")]
)
def test_precision_follows_the_gpu(monkeypatch, capability, policy):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    details = {"compute_capability": (capability, 0)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: details)
    assert choose_runtime() == Runtime(policy, xla=True)
