import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.class_list import read_classes

DESCRIBED = {"sea lion": "big, with ears: not a seal", "colour:red": ""}


@pytest.mark.parametrize("value", ["b,a c", " b ; a c,", "b\uff0ca c,B", "['b', 'a c']"])
def test_names_in_the_flag(value):
    assert list(read_classes(value).items()) == [("b", ""), ("a c", "")]


@pytest.mark.parametrize(
    "text",
    [
        "sea lion: big, with ears: not a seal\ncolour:red\n",
        "\ufeff# Our tags\r\n\r\n sea lion :  big, with ears: not a seal\r\ncolour:red:\r\n",
        '- sea lion: "big, with ears: not a seal"\n- colour:red\nSea Lion',
        "0: sea lion: big, with ears: not a seal\n1: colour:red",
        "sea lion\tbig, with ears: not a seal\ncolour:red\t".encode("utf-16"),
    ],
)
def test_names_and_descriptions_in_a_file(make_export, text):
    assert read_classes(str(make_export({"c.txt": text}) / "c.txt")) == DESCRIBED


def test_a_long_list_is_no_path():
    assert len(read_classes(",".join(f"class {number}" for number in range(2000)))) == 2000


@pytest.mark.parametrize(
    ("value", "cause"),
    [("gone.txt", "no such file"), (" , ", "names no class"), ("c.txt", "two descriptions")],
)
def test_mistakes_are_named(make_export, monkeypatch, value, cause):
    monkeypatch.chdir(make_export({"c.txt": "cat: small\nCat: large"}))
    with pytest.raises(UserError, match=cause):
        read_classes(value)
