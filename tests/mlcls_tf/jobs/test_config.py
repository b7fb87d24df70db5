import subprocess
import sys

import pytest

from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trunk=light_cnn --head_epochs=2", "--head_epochs needs a trained trunk"),
        ("--trunk=light_cnn --frozen_blocks=1", "would freeze random weights"),
        ("--trunk=light_cnn --epochs=0", "Nothing would train"),
        ("--head_epochs=0", "Nothing would train"),
        ("--output_stride=8", "applies to dilated_vgg16 or light_cnn only"),
        ("--second_size=252", "applies to dilated_vgg16, resnet18 or light_cnn only"),
        ("--trunk=light_cnn --image_size=32 --second_size=65", "from --image_size=32 to twice"),
        ("--trunk=dilated_vgg16 --output_stride=4", "must be 8 or 16"),
        ("--noflips --cached_flips", "contradicts --noflips"),
        ("--folds=3 --epochs=1", "stays frozen"),
        ("--layers=6;12", "must be numbers from 1 up"),
        ("--layers=0", "must be numbers from 1 up"),
        ("--turns", "applies to the crops of --epochs"),
        ("--val_split=val+test", "nothing may be fitted on a test split"),
        ("--batch_size=0", "--batch_size=0 must be from 1"),
        ("--cls_lambda=nan", "--cls_lambda=nan must be from"),
        ("--class_loss=hinge", "sigmoid|softmax"),
        ("--epoch=3", "Did you mean: epochs"),
    ],
)
def test_bad_flags_are_named(words, message):
    with pytest.raises(UserError, match=message):
        cli.parse(TrainConfig, words.split())


@pytest.mark.parametrize("name", flagfiles.shipped())
def test_shipped_flagfiles_are_found_from_anywhere_and_valid(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, _ = cli.parse(TrainConfig, flagfiles.locate([f"--flagfile=configs/{name}.flags"]))
    assert config.format
    assert f"--flagfile=configs/{name}.flags" in flagfiles.shipped()[name].read_text()


def test_the_default_schedule_suits_small_and_large_sets():
    small, large = (TrainConfig().for_images(count).head_epochs for count in (100, 100_000))
    assert small >= 20 and large <= 3
    assert TrainConfig(head_epochs=7).for_images(100).head_epochs == 7


@pytest.mark.parametrize("binary", ["train", "evaluate", "predict", "export"])
def test_help_does_not_import_tensorflow(binary):
    command = [sys.executable, "-X", "importtime", "-m", f"mlcls_tf.{binary}", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--model_dir" in done.stdout
    assert " tensorflow" not in done.stderr
