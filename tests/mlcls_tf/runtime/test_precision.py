import pytest
import tensorflow as tf

from mlcls_tf.runtime import precision

tf32_is_on = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.mark.parametrize(
    ("asked", "has_instructions", "gains", "policy"),
    [
        ("auto", True, True, "mixed_bfloat16"),
        ("auto", True, False, "float32"),
        ("auto", False, True, "float32"),
        ("float32", True, True, "float32"),
        ("float16", False, False, "mixed_float16"),
    ],
)
def test_precision_follows_the_processor(monkeypatch, asked, has_instructions, gains, policy):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(precision, "_processor_has", lambda name: has_instructions)
    assert precision.choose_runtime(asked, gains).policy == policy


def test_tf32_is_off_for_float32_only_and_comes_back_after_an_error():
    with precision.without_tf32("auto"):
        assert tf32_is_on()
    with pytest.raises(KeyError), precision.without_tf32():
        with precision.without_tf32("auto"):
            assert not tf32_is_on()
        assert not tf32_is_on()
        raise KeyError
    assert tf32_is_on()
