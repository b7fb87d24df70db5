"""Tiny data and a tiny pretrained trunk, made once for all tests that train."""

import pytest

from tfrecords_tools.conversion import ensure_records
from tfrecords_tools.options import SourceOptions
from tfrecords_tools.sources import demo


@pytest.fixture(scope="session")
def tiny_records(tmp_path_factory):
    """The records of 48 train, 24 val and 24 test pictures of the demo. Not to be altered."""
    folder = tmp_path_factory.mktemp("tiny") / "records"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "SPLIT_SIZES", {"train": 48, "val": 24, "test": 24})
        return ensure_records(SourceOptions(format="demo", records_dir=str(folder)))


@pytest.fixture(scope="session")
def tiny_preset(tmp_path_factory):
    """The folder of a random one-block DINOv2 with 8-pixel patches, for `--image_size=32`."""
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.DINOV2Backbone(
        patch_size=8,
        num_layers=1,
        hidden_dim=16,
        num_heads=2,
        intermediate_dim=32,
        image_shape=(32, 32, 3),
        position_embedding_shape=(32, 32),
    )
    folder = tmp_path_factory.mktemp("tiny") / "preset"
    backbone.save_to_preset(str(folder))
    return folder
