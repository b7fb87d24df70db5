import io

import pytest
from PIL import Image, PngImagePlugin

from tfrecords_tools.base.errors import UserError

DUBLIN_CORE = ("http://purl.org/dc/elements/1.1/", "subject")


def packet(*keywords, field=DUBLIN_CORE):
    items = "".join(f"<r:li>{keyword}</r:li>" for keyword in keywords)
    return (
        '<?xpacket begin="\ufeff"?><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<r:Description xmlns:n="{field[0]}"><n:{field[1]}><r:Bag>{items}</r:Bag></n:{field[1]}>'
        '</r:Description></r:RDF>  <?xpacket end="w"?>'
    ).encode()


def photo(format="JPEG", xmp=b""):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"PNG": {"pnginfo": chunks}, "TIFF": {"tiffinfo": {700: xmp}}}
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, format, **options.get(format, {"xmp": xmp}))
    return file.getvalue()


def photo_with_iptc(*fields):
    block = b"".join(bytes([0x1C, *tag, 0, len(value)]) + value for tag, value in fields)
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(block).to_bytes(4) + block + b"\0"
    return b"\xff\xd8\xff\xed" + (len(segment) + 2).to_bytes(2) + segment + photo()[2:]


@pytest.mark.parametrize(
    "content",
    [
        *(photo(kind, packet("café", "a, b")) for kind in ("JPEG", "PNG", "WEBP", "TIFF")),
        photo(
            xmp=packet("food/café", "a, b", field=("http://www.digikam.org/ns/1.0/", "TagsList"))
        ),
        photo_with_iptc(((2, 25), b"caf\xe9"), ((2, 25), b"a, b")),
        photo_with_iptc(((1, 90), b"\x1b%G"), ((2, 25), "café; a, b".encode())),
    ],
    ids=["jpeg", "png", "webp", "tiff", "nested", "iptc", "iptc in utf-8"],
)
def test_keywords_inside_a_photo(make_export, tags_in, content):
    root = make_export({"a.jpg": content, "b.jpg": photo()})
    assert tags_in(root, "keywords") == {"a.jpg": {"café", "a, b"}, "b.jpg": {"café?", "a, b?"}}
    assert tags_in(root, "keywords", blank_labels="absent")["b.jpg"] == set()


def test_a_sidecar_with_keywords_overrides_the_photo(make_export, tags_in):
    files = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], photo(xmp=packet("old")))
    files |= {"a.xmp": packet("cat"), "b.jpg.xmp": packet("dog"), "b.xmp": packet("raw")}
    files["c.xmp"] = packet("5", field=("http://ns.adobe.com/xap/1.0/", "Rating"))
    found = tags_in(make_export(files), "keywords")
    assert found == {"a.jpg": {"cat"}, "b.jpg": {"dog"}, "c.jpg": {"old"}}


def test_classes_choose_among_the_keywords(make_export, tags_in):
    files = {"a.jpg": photo(xmp=packet("Cat", "Oslo")), "b.jpg": photo(xmp=packet("Oslo"))}
    root = make_export(files)
    assert tags_in(root, "keywords", classes="cat") == {"a.jpg": {"Cat"}, "b.jpg": set()}
    assert tags_in(root, "photos", classes="dog") == {"a.jpg": set(), "b.jpg": set()}


def test_folders_count_unless_most_photos_have_keywords(make_export, tags_in):
    files = {"cat/a.jpg": photo(xmp=packet("stock")), "dog/b.jpg": "B", "dog/c.jpg": "C"}
    assert tags_in(make_export(files), "folders")["cat/a.jpg"] == {"cat"}
    with pytest.raises(UserError, match=r"(?s)--format=folders.*--format=keywords"):
        tags_in(make_export(files | {"dog/b.jpg": files["cat/a.jpg"]}), "folders")


def test_a_broken_sidecar_is_named(make_export, tags_in):
    root = make_export({"a.jpg": photo(xmp=packet("cat")), "b.jpg": photo(), "b.xmp": "<x"})
    with pytest.raises(UserError, match=r"b\.xmp: it is not readable XML"):
        tags_in(root, "keywords")
