"""Downloads, with the hub's client replaced: nothing here opens a connection."""

import huggingface_hub
import pytest
from huggingface_hub import errors

from mlcls_tf.encoders import hub
from mlcls_tf.encoders.table import DEFAULT_TRUNK, TRUNKS, trunk_named
from tfrecords_tools.base.errors import UserError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)


def test_the_trunks_that_we_name_are_taken_at_a_fixed_commit(monkeypatch):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda _, revision, **__: asked.append(revision) or ""
    )
    hub.hub_folder("someone/else", "--trunk")
    assert set(asked) == {None} and trunk_named(DEFAULT_TRUNK).revisions
    for repository, commit in (each for row in TRUNKS.values() for each in row.revisions.items()):
        hub.hub_folder(repository, "--trunk")
        assert asked[-2:] == [commit, commit] and len(bytes.fromhex(commit)) == 20


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "a/b is a gated model.*hf auth login"),
        (
            errors.RepositoryNotFoundError,
            "no public model named a/b. Check the spelling of --trunk",
        ),
        (OSError, "Cannot download a/b.*Run this again"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, kind, message):
    def fail(*_, **__):
        raise kind.__new__(kind, "refused")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(UserError, match=message):
        hub.hub_folder("a/b", "--trunk")
