from pathlib import Path

import pytest

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder

IMAGES = (
    *("cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "dogs/v1.5.JPG", "dogs/caf\u00e9.jpg"),
    *("train/9.jpg", "test/9.jpg", "test/8.jpg", "both.jpg", "both.png", "__MACOSX/2.jpg"),
)


@pytest.fixture(scope="module")
def root(make_export):
    return make_export({}, IMAGES)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cats\\1.jpg", "cats/1.jpg"),
        ("C:\\Users\\me/dogs\\1.jpg", "dogs/1.jpg"),
        ("/home/me/upload/2.jpg", "dogs/2.jpg"),
        ("2", "dogs/2.jpg"),
        ("cats/1", "cats/1.jpg"),
        ("v1.5", "dogs/v1.5.JPG"),
        ("V1.5.jpg", "dogs/v1.5.JPG"),
        ("cafe\u0301.jpg", "dogs/caf\u00e9.jpg"),
        ("9.jpg", "train/9.jpg"),
    ],
)
def test_stale_names_are_found_and_counted(root, name, expected):
    findings = Findings()
    assert ImageFinder(root, findings).find(name, [root], "train", "here") == root / expected
    assert findings.repairs == {"image found under a different path": [name]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("1.jpg", "could be"),
        ("both", "could be"),
        ("cats/2.jpg", "no image"),
        ("8.jpg", "no image"),
        ("cats", "no image"),
        ("a\0" + "b" * 5000, "no image"),
    ],
    ids=lambda value: repr(value[:10]),
)
def test_a_namesake_is_never_guessed(root, name, cause):
    findings = Findings()
    assert ImageFinder(root, findings).find(name, [root], "train", "here") is None
    assert cause in findings.problems[0]


def test_two_photos_cannot_share_one_file(root):
    findings = Findings()
    finder = ImageFinder(root, findings)
    assert finder.find("may/2.jpg", [root], "train", "here") == root / "dogs/2.jpg"
    assert finder.find("june/2.jpg", [root], "train", "here") is None
    assert "both lead to" in findings.problems[0]


def test_unused_images_are_named_from_a_relative_root(root, monkeypatch):
    monkeypatch.chdir(root)
    for everywhere, expected in ((False, 1), (True, 8)):
        findings = Findings()
        finder = ImageFinder(Path(), findings)
        finder.find("./test/8.jpg", [Path()], "test", "here")
        finder.find("cats/1", [Path()], "test", "here")
        finder.count_unused(everywhere=everywhere)
        unused = findings.repairs["image that no annotation names, left out"]
        assert len(unused) == expected
        assert "test/9.jpg" in unused


def test_two_uploads_of_one_name_are_two_photos(root):
    findings = Findings()
    finder = ImageFinder(root, findings)
    assert finder.find("/up/0123abcd-2.jpg", [root], "train", "here") == root / "dogs/2.jpg"
    assert finder.find("/up/4567abcd-2.jpg", [root], "train", "here") is None


def test_a_missing_image_is_shown_a_name_that_continues_its_own(root):
    findings = Findings()
    ImageFinder(root, findings).find("bot", [root], "train", "here")
    assert "only names such as both.jpg" in findings.problems[0]
