from tfrecords_tools.sources.listing import canonical_split, walk


def test_walk_is_sorted_skips_clutter_and_survives_a_loop(tmp_path):
    source = tmp_path / ".hidden parent" / "source"
    names = [
        "b.jpg",
        "a/z.jpg",
        ".DS_Store",
        "._b.jpg",
        "Thumbs.db",
        "__MACOSX/b.jpg",
        "../x/c.jpg",
    ]
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    (source / "a" / "loop").symlink_to(source)
    (source / "linked").symlink_to(source.parent / "x")
    assert walk(source) == [source / name for name in ("a/z.jpg", "b.jpg", "linked/c.jpg")]


def test_spellings_of_splits():
    names = ["Train", " valid", "VALIDATION", "testing", "Extra"]
    assert list(map(canonical_split, names)) == ["train", "val", "val", "test", "extra"]
