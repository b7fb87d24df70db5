import pytest

from tfrecords_tools.base.errors import UserError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "sea lion, dog"),
        ("a.jpg.txt", "\ufeffsea lion\r\n\r\ndog\r\n"),
        ("A.caption", "dog,sea lion,dog,".encode("utf-16")),
    ],
)
def test_tags_beside_each_photo(make_export, tags_in, name, text):
    root = make_export({name: text, "b.txt": "\n", "x/c.txt": "owl"}, ["a.jpg", "b.jpg", "c.jpg"])
    assert tags_in(root, "sidecars") == {
        "a.jpg": {"sea lion", "dog"},
        "b.jpg": set(),
        "c.jpg": {"sea lion?", "dog?"},
    }


def test_a_sentence_is_not_taken_for_a_tag(make_export, tags_in):
    with pytest.raises(UserError, match=r"a\.txt: is 'a dog on a lawn' one tag"):
        tags_in(make_export({"a.txt": "a dog on a lawn"}, ["a.jpg"]), "sidecars")
