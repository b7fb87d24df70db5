import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from PIL import Image

from mlcls_tf.serving.tools import xmp_sidecars
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import xmp
from tfrecords_tools.sources.keywords import keywords_of

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
LIGHTROOM = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- Mine -->
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:1" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" xmp:Rating="4" crs:Exposure2012="+0.35">
<dc:title><rdf:Alt><rdf:li xml:lang="x-default">Été</rdf:li></rdf:Alt></dc:title>
<dc:subject><rdf:Bag><rdf:li>Pets</rdf:li><rdf:li>Dog</rdf:li></rdf:Bag></dc:subject>
<lr:hierarchicalSubject><rdf:Bag><rdf:li>Pets|Dog</rdf:li></rdf:Bag></lr:hierarchicalSubject>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
# The fields that each program edits.
EDITS = {"lightroom": [xmp.SUBJECT, xmp.HIERARCHY], "immich": [xmp.TAGS_LIST]}
EDITS["digikam"] = list(xmp.SEPARATORS)


def exiftool(*arguments):
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=True).stdout


def fields(path):
    return json.loads(exiftool("-j", "-validate", "-warning", "-xmp:all", path))[0]


def keywords(photo="a.jpg", sidecar="a.jpg.xmp"):
    return keywords_of(Path(photo), Path(sidecar))


def test_keywords_read_back_and_are_counted_as_model_labelled(tag, read_back, capsys):
    tags = {"a.jpg": ["<b> & é", "a/b", "x|y", "p;q"], "b/a.png": ["cat"], "c.jpg": []}
    tag("xmp", tags)
    assert read_back() == {name: set(labels) for name, labels in tags.items()}
    assert "predict wrote and nobody changed: 5 " in capsys.readouterr().out
    assert sorted(map(str, Path().rglob("*xmp*"))) == ["a.jpg.xmp", "b/a.png.xmp"]
    before = Path("a.jpg.xmp").stat()
    tag("xmp", tags)
    assert Path("a.jpg.xmp").stat().st_ino == before.st_ino
    tag("xmp", {"a.jpg": []})
    assert keywords() == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_existing_sidecar_keeps_all_that_it_held(tag, encoding):
    Path("real").write_text(LIGHTROOM, encoding=encoding)
    Path("real").chmod(0o664)
    Path("a.XMP").symlink_to("real")
    tag("xmp", {"a.jpg": ["dog", "cat"]})
    assert keywords(sidecar="a.XMP") == {"Pets": False, "Dog": False, "cat": True}
    tag("xmp", {"a.jpg": []})
    assert Path("a.XMP").is_symlink() and Path("real").stat().st_mode & 0o777 == 0o664
    tree = etree.parse("real")
    assert xmp.Packet(tree.getroot()).get(xmp.TAGS_LIST) == ["Pets/Dog"]
    *_, added = tree.iter("{*}Description")
    added.getparent().remove(added)
    original = etree.fromstring(LIGHTROOM).getroottree()
    assert etree.tostring(tree, method="c14n") == etree.tostring(original, method="c14n")


def test_the_photos_own_keywords_are_not_hidden_and_the_photo_is_not_changed(tag):
    Image.new("RGB", (8, 8)).save("a.jpg", xmp=LIGHTROOM.encode())
    before = Path("a.jpg").read_bytes()
    tag("xmp", {"a.jpg": ["dog"]})
    assert not Path("a.jpg.xmp").exists()
    tag("xmp", {"a.jpg": ["cat"]})
    assert keywords() == {"Pets": False, "Dog": False, "cat": True}
    assert Path("a.jpg").read_bytes() == before


def test_names_for_raw_files_and_namesakes(tag):
    Path("r.NEF").touch()
    Path("a.xmp").write_text(LIGHTROOM, encoding="utf-8")
    tag("xmp", {"r.jpg": ["cat"], "a.jpg": ["cat"], "a.png": ["a/b"]})
    assert keywords("r.jpg", "r.xmp") == {"cat": True}
    assert list(keywords("a.png", "a.png.xmp")) == ["Pets", "Dog", "a/b"]
    assert Path("a.xmp").read_text(encoding="utf-8") == LIGHTROOM


@pytest.mark.parametrize(
    "content", ["", LIGHTROOM[:400], "<notes/>", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>']
)
def test_a_damaged_sidecar_is_named_and_left_alone(tag, content):
    Path("a.xmp").write_text(content)
    with pytest.raises(UserError, match=r"a\.xmp: it"):
        tag("xmp", {"a.jpg": ["cat"]})
    assert Path("a.xmp").read_text() == content and len(list(Path().iterdir())) == 2


def test_an_edit_made_meanwhile_is_kept(tag, monkeypatch):
    monkeypatch.setattr(xmp_sidecars, "retag", lambda *_: Path("a.jpg.xmp").write_text("Mine"))
    with pytest.raises(UserError, match="meanwhile"):
        tag("xmp", {"a.jpg": ["cat"]})
    assert Path("a.jpg.xmp").read_text() == "Mine"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(list(EDITS)),
    st.lists(st.tuples(st.sets(st.sampled_from("abc")), st.sampled_from("abcd")), max_size=8),
)
def test_a_persons_choices_outlast_any_retagging(program, steps):
    """A model tags, and then a person adds or removes one keyword, again and again."""
    packet = xmp.Packet(etree.fromstring(LIGHTROOM))
    xmp_sidecars.fill_fields(packet, packet)
    chosen = {}
    for labels, name in steps:
        xmp_sidecars.retag(packet, sorted(labels))
        expected = {each for each in "abcd" if chosen.get(each, each in labels)}
        assert set(packet.keywords()) == expected | {"Pets", "Dog"}
        assert set(packet.model_keywords()) == labels - set(chosen)
        assert set(packet.tags(EDITS[program][0])) - {"Pets", "Dog"} == expected
        chosen[name] = name not in expected
        for field in EDITS[program]:
            others = [each for each in packet.get(field) if each != name]
            packet.put(field, others + [name] * chosen[name])
        assert (name in packet.keywords()) == chosen[name]


@needs_exiftool
def test_exiftool_reads_every_field_and_its_edits_are_respected(tag):
    Image.new("RGB", (8, 8)).save("a.jpg")
    exiftool("-overwrite_original", "-iptc:keywords=Rome", "a.jpg")
    Path("b.xmp").write_text(LIGHTROOM, encoding="utf-8")
    tag("xmp", {"a.jpg": ["cat", "a/b", "<b> & é"], "b.jpg": ["cat"]})
    new, merged = fields("a.jpg.xmp"), fields("b.xmp")
    assert new["Subject"] == new["HierarchicalSubject"] == ["Rome", "cat", "a/b", "<b> & é"]
    assert new["TagsList"] == ["Rome", "cat", "a|b", "<b> & é"]
    assert (merged["Rating"], merged["TagsList"]) == (4, ["Pets/Dog", "cat"])
    assert new["Validate"] == merged["Validate"] == "OK"

    # Immich saves its tags through ExifTool, in this field alone.
    exiftool("-overwrite_original", "-TagsList=a|b", "-TagsList=Trips/Italy", "a.jpg.xmp")
    assert keywords() == {"Italy": False, "a/b": True}
    tag("xmp", {"a.jpg": ["cat", "dog"]})
    assert fields("a.jpg.xmp")["TagsList"] == ["Trips/Italy", "dog"]
    assert keywords() == {"Italy": False, "dog": True}
