"""A download that fails or is late, with Hugging Face's client offline."""

import pytest

from mlcls_tf.search.download import download
from tfrecords_tools.base.errors import UserError


def test_a_failure_gives_its_reason_and_a_late_download_is_ended(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with pytest.raises(UserError, match="Cannot download nobody/nothing from Hugging Face"):
        download("nobody/nothing", "config.json", 10**7)
    with pytest.raises(TimeoutError):
        download("nobody/nothing", "config.json", 0)
