"""Both towers and the tokenizer, against what the transformers library gave."""

import dataclasses
import json

import numpy as np
import pytest

from mlcls_tf.encoders import hub, pretrained, siglip, table
from mlcls_tf.encoders.siglip_text import TextTower
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.runtime.progress import Progress
from tests.mlcls_tf import tiny_siglip
from tests.mlcls_tf.encoders.siglip_reference import FILE, KEPT, TEXTS, image


@pytest.fixture(scope="module", params=["tiny", "real"])
def model(request, tmp_path_factory):
    """Its folder, the side of its images and the reference's numbers."""
    expected = json.loads(FILE.read_text())[request.param]
    if request.param == "tiny":
        return tiny_siglip.write_random(tmp_path_factory.mktemp("siglip")), 28, expected
    if not (folder := hub.cached_folder(table.NAMES_MODEL)):
        pytest.skip(f"{table.NAMES_MODEL} has not been downloaded")
    return folder, 224, expected


def test_the_text_tower_and_the_tokenizer(model, tmp_path):
    folder, _, expected = model
    tower = TextTower(folder, Runtime(), tmp_path, Progress())
    assert tower.token_ids(TEXTS).tolist() == expected["ids"]
    np.testing.assert_allclose(tower(TEXTS)[:, :KEPT], expected["texts"], atol=2e-5)


def test_the_windows(model):
    folder, size, expected = model
    found = pretrained.find(str(folder), size)
    spec = dataclasses.replace(found.spec, settings=found.spec.settings | {"windows": True})
    encoder = pretrained.first_encoder(dataclasses.replace(found, spec=spec), Runtime())
    windows = encoder(image(size)).numpy()[0, :, :KEPT]
    assert len(windows) == 1 + 9 + 49
    for at, name in ((0, "whole"), (3, "top_right"), (-1, "last_cell")):
        np.testing.assert_allclose(windows[at], expected[name], atol=5e-4)


@pytest.mark.parametrize("model", ["tiny"], indirect=True)
def test_as_a_trunk_it_gives_a_summary_and_then_the_tokens(model):
    folder, size, expected = model
    encoder = pretrained.first_encoder(pretrained.find(str(folder), size), Runtime())
    tokens = encoder(image(size)).numpy()[0]
    np.testing.assert_allclose(
        tokens[[0, 2]], [expected["whole"], expected["second_token"]], atol=1e-4
    )
    assert pretrained.first_encoder(pretrained.find(str(folder), 16), Runtime()).shape == (17, 16)


@pytest.mark.parametrize("model", ["tiny"], indirect=True)
def test_texts_are_cached_and_a_damaged_file_is_made_again(model, tmp_path, monkeypatch):
    def embed():
        return TextTower(model[0], Runtime(), tmp_path, Progress())(TEXTS)

    first = embed()
    (file,) = tmp_path.glob("texts/*.npz")
    file.write_bytes(file.read_bytes()[:50])
    np.testing.assert_array_equal(embed(), first)
    monkeypatch.setattr(siglip, "read_tower", None)
    np.testing.assert_array_equal(embed(), first)
