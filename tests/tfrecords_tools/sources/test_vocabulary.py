import pytest

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.vocabulary import Vocabulary, class_key


def dataset_of(classes, used=()):
    return Dataset([AnnotatedImage("a", "train", b"", present=used)], tuple(classes), Findings())


def test_spellings_merge_into_the_most_used_and_sort_as_a_clean_source_would():
    used = ("Dog", "dog ", "dog ", "cafe\u0301", "caf\u00e9", "NYC", "NYC", "nyc")
    dataset = dataset_of(sorted(set(used)), used)
    vocabulary = Vocabulary(dataset)
    assert vocabulary.classes == ("NYC", "caf\u00e9", "dog")
    assert [vocabulary.index[name] for name in used] == [2, 2, 2, 1, 1, 0, 0, 0]
    assert len(dataset.findings.repairs["class spelling merged"]) == 4


def test_a_sources_own_order_is_kept():
    vocabulary = Vocabulary(dataset_of(["zebra", "7", "007", "Zebra", "two\nlines"]))
    assert vocabulary.classes == ("zebra", "7", "007", "two lines")


def test_empty_and_endless_names_are_problems():
    dataset = dataset_of([" ", "x" * 201])
    Vocabulary(dataset)
    assert len(dataset.findings.problems) == 2


def test_too_many_classes():
    with pytest.raises(UserError, match="30,001 classes"):
        Vocabulary(dataset_of(map(str, range(limits.MAX_CLASSES + 1))))


def test_invisible_characters_and_width_make_no_new_class():
    spellings = [
        "cat\0",
        "\x1b[1mcat",
        "c\u200bat",
        "\ufeffCat\u200d",
        "\uff43\uff41\uff54",
        "ca\u00adt \u200e",
    ]
    assert set(map(class_key, spellings)) == {"cat"}
    assert class_key("\uff76\uff9e") == class_key("\u30ac")
    assert class_key("m\u00b2") != class_key("m2")
    assert Vocabulary(Dataset([], ("\uff43\uff41\uff54", "c\u200bat"), Findings())).classes == (
        "cat",
    )
