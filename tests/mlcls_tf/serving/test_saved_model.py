import io
import json
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from PIL import Image, ImageCms

import mlcls_tf
from mlcls_tf import export
from mlcls_tf.jobs.config import ExportConfig
from mlcls_tf.serving import saved_model
from mlcls_tf.serving.comparison import dead_leaves
from tfrecords_tools.base.errors import UserError

PHOTO = Image.fromarray(dead_leaves(1, 96)[0, :72])

ALONE = """
import json, pathlib, sys
sys.modules.update(mlcls_tf=None, tfrecords_tools=None, keras=None, keras_hub=None)
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
files = tf.constant([pathlib.Path(path).read_bytes() for path in sys.argv[2:]])
found = model.signatures["serving_default"](image_bytes=files)
names = [name.decode() for name in model.signatures["class_names"]()["class_names"].numpy()]
print(json.dumps({"names": names} | {key: value.numpy().tolist() for key, value in found.items()}))
"""


def encoded(picture, format, **options):
    file = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(picture).save(file)
    else:
        picture.save(file, format, **options)
    return file.getvalue()


def turned(orientation, order="<"):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = order, orientation
    return exif.tobytes()


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def chunk(kind, content):
    body = kind + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def with_alpha(mode):
    picture = PHOTO.convert(mode)
    picture.putalpha(Image.linear_gradient("L").resize(PHOTO.size))
    return picture


def sixteen_bit_rgb():
    rows = b"".join(b"\0" + row.tobytes() for row in (np.uint16(PHOTO) * 257).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *PHOTO.size, 16, 2, 0, 0, 0))
    return PNG[:8] + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def huge_jpeg():
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", 20_000, 20_000) + JPEG[at + 4 :]


JPEG, PNG = encoded(PHOTO, "JPEG"), encoded(PHOTO, "PNG")
THUMBNAIL = encoded(PHOTO.resize((8, 6)), "JPEG", exif=turned(3))
XMP = segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="8"/>')
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
READABLE = {
    **{
        f"orientation {value}{order}": lambda value=value, order=order: encoded(
            PHOTO, "JPEG", exif=turned(value, order)
        )
        for value in range(1, 9)
        for order in "<>"
    },
    "thumbnail": lambda: encoded(PHOTO, "JPEG", exif=turned(6) + THUMBNAIL),
    "xmp first": lambda: JPEG[:2] + XMP + segment(0xE1, turned(6)) + JPEG[2:],
    "grey jpeg": lambda: encoded(PHOTO.convert("L"), "JPEG"),
    "cmyk jpeg": lambda: encoded(PHOTO.convert("CMYK"), "JPEG", exif=turned(6)),
    "rgb jpeg with a profile": lambda: encoded(PHOTO, "JPEG", icc_profile=PROFILE),
    "progressive": lambda: encoded(PHOTO, "JPEG", progressive=True),
    "12 megapixels": lambda: encoded(PHOTO.resize((4000, 3000), 0), "JPEG", exif=turned(6)),
    "1-pixel jpeg": lambda: encoded(PHOTO.resize((1, 1)), "JPEG"),
    "1-pixel png": lambda: encoded(PHOTO.resize((1, 1)), "PNG"),
    "alpha": lambda: encoded(with_alpha("RGB"), "PNG"),
    "grey alpha": lambda: encoded(with_alpha("L"), "PNG"),
    "palette": lambda: encoded(PHOTO.quantize(16), "PNG"),
    "palette trns": lambda: encoded(PHOTO.quantize(4), "PNG", transparency=b"\0\x80\xff\x20"),
    "rgb trns": lambda: encoded(PHOTO.point(lambda v: v & 128), "PNG", transparency=(0, 0, 0)),
    "grey trns": lambda: encoded(
        PHOTO.convert("L").point(lambda v: v & 128), "PNG", transparency=0
    ),
    "grey png": lambda: encoded(PHOTO.convert("L"), "PNG"),
    "1-bit": lambda: encoded(PHOTO.convert("1"), "PNG"),
    "1-bit trns": lambda: encoded(PHOTO.convert("1"), "PNG", transparency=0),
    "16-bit grey": lambda: encoded(Image.fromarray(np.uint16(PHOTO.convert("L")) * 257), "PNG"),
    "10-bit grey": lambda: encoded(Image.fromarray(np.uint16(PHOTO.convert("L")) * 4), "PNG"),
    "16-bit rgb": sixteen_bit_rgb,
    "png exif": lambda: encoded(PHOTO, "PNG", exif=turned(8)),
    "png exif last": lambda: PNG[:-12] + chunk(b"eXIf", turned(5)[6:]) + PNG[-12:],
}
OTHER_FORMATS = ["WEBP", "BMP", "GIF", "HEIF", "TIFF"]
BROKEN = {
    "empty": b"",
    "text": b"not a picture",
    "cut jpeg": JPEG[: len(JPEG) * 3 // 4],
    "cut and padded jpeg": JPEG[: len(JPEG) * 3 // 4] + bytes(20_000),
    "jpeg header": JPEG[:40],
    "cut png": PNG[: len(PNG) // 2],
    "huge jpeg": huge_jpeg(),
    "huge png": PNG[:8]
    + chunk(b"IHDR", struct.pack(">II", 20_000, 20_000) + PNG[24:29])
    + PNG[33:],
}


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    output = tmp_path_factory.mktemp("export")
    export.main(ExportConfig(model_dir=str(tiny_model("light_cnn", True)), output=str(output)))
    return output


@pytest.fixture(scope="module")
def serve(folder):
    model = tf.saved_model.load(folder)
    return lambda files: model.signatures["serving_default"](tf.constant(files, tf.string))


@pytest.fixture(scope="module")
def tagger(tiny_model):
    return mlcls_tf.load(tiny_model("light_cnn", True))


def assert_agree(served, predictions, tolerance):
    for row, found in enumerate(predictions):
        scores, maps = list(found.scores.values()), np.dstack(list(found.maps.values()))
        np.testing.assert_allclose(served["scores"][row], scores, atol=tolerance)
        np.testing.assert_allclose(served["maps"][row], maps, atol=tolerance)
        assert list(served["labels"][row]) == [name in found.labels for name in found.scores]


def test_it_serves_with_tensorflow_alone(folder, tagger, tmp_path):
    paths = [tmp_path / f"{index}.jpg" for index in range(3)]
    for path, pixels in zip(paths, dead_leaves(3, 80), strict=True):
        Image.fromarray(pixels).save(path)
    command = [sys.executable, "-c", ALONE, folder, *paths]
    served = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert served["names"] == ["<b>", "=1+1", "a/b", "image", "café"]
    assert_agree(served, tagger.predict_many(paths), 1e-4)


def test_the_annotator_is_inside_and_needs_no_gpu(folder):
    operations = (folder / "saved_model.pb").read_bytes()
    assert b"LogSoftmax" in operations
    assert b"CudnnRNN" not in operations


@pytest.mark.parametrize("name", READABLE)
def test_it_answers_as_predict_does(serve, tagger, name):
    data = READABLE[name]()
    assert_agree(serve([data]), [tagger.predict(data)], 0.02 if "cmyk" in name else 1e-3)


def test_a_rotated_photo_gets_the_upright_ones_answer(serve, tagger):
    sideways = PHOTO.transpose(Image.Transpose.ROTATE_90)
    files = [encoded(sideways, "PNG", exif=turned(6)), encoded(sideways, "PNG")]
    served = serve(files)
    assert_agree(served, [tagger.predict(PHOTO)], 1e-4)
    assert np.abs(served["maps"][0] - served["maps"][1]).max() > 0.05


def test_an_empty_batch_gives_empty_answers(serve):
    shapes = {name: list(value.shape) for name, value in serve([]).items()}
    assert shapes == {"scores": [0, 5], "labels": [0, 5], "maps": [0, 4, 4, 5]}


@pytest.mark.parametrize("format", OTHER_FORMATS)
def test_other_formats_fail_here_and_work_in_predict(serve, tagger, format):
    data = encoded(PHOTO, format)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Not a JPEG or PNG"):
        serve([JPEG, data])
    assert tagger.predict(data).scores == pytest.approx(tagger.predict(PNG).scores, abs=0.05)


def test_inks_with_a_profile_fail(serve):
    with pytest.raises(tf.errors.InvalidArgumentError, match="CMYK"):
        serve([encoded(PHOTO.convert("CMYK"), "JPEG", icc_profile=PROFILE)])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_fail_in_both(serve, tagger, name):
    cause = "limit" if "huge" in name else None
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        serve([JPEG, BROKEN[name]])
    with pytest.raises(UserError, match=cause):
        tagger.predict(BROKEN[name])


def test_a_users_files_are_never_replaced(tiny_model, folder, tmp_path):
    earlier = shutil.copytree(folder, tmp_path / "earlier")
    (earlier / "notes.txt").write_text("mine")
    for output in (tmp_path, earlier, earlier / "notes.txt"):
        with pytest.raises(UserError, match="not an earlier export"):
            export.main(
                ExportConfig(model_dir=str(tiny_model()), output=str(output), overwrite=True)
            )
    assert (earlier / "notes.txt").read_text() == "mine"

    (earlier / "notes.txt").unlink()
    export.main(ExportConfig(model_dir=str(tiny_model()), output=str(earlier), top_k=2))
    assert json.loads((earlier / "assets.extra" / "mlcls_tf.json").read_text())["top_k"] == 2


def test_tags_meets_what_tensorflow_serving_asks_of_a_signature(folder, tagger):
    """Like that server, this restores the graph into a session and feeds it by tensor names."""
    files = [JPEG, encoded(with_alpha("RGB"), "PNG")]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = loaded.signature_def["tags"]
        ((name, fed),) = signature.inputs.items()
        fetches = {key: output.name for key, output in signature.outputs.items()}
        served = session.run(fetches, {fed.name: files})
    assert name == "image_bytes"
    assert {key: value.shape for key, value in served.items()} == dict.fromkeys(
        ["class_names", "scores", "labels"], (2, 5)
    )
    for row, found in enumerate(tagger.predict_many(files)):
        names = np.array([name.decode() for name in served["class_names"][row]])
        scores = dict(zip(names, served["scores"][row], strict=True))
        assert scores == pytest.approx(found.scores, abs=1e-3)
        assert set(names[served["labels"][row]]) == set(found.labels)


def test_each_export_for_tensorflow_serving_is_a_new_version(tiny_model, folder, tmp_path):
    assert saved_model.next_version(tmp_path / "new") == tmp_path / "new" / "1"
    for name in ("9", "0010", "²", "notes"):
        (tmp_path / name).mkdir()
    model_dir = str(tiny_model("dinov2"))
    export.main(ExportConfig(model_dir=model_dir, to="tf_serving", output=str(tmp_path)))
    assert {path.name for path in tmp_path.iterdir()} == {"9", "0010", "²", "notes", "11"}
    assert saved_model.exists(tmp_path / "11")
    # On a CPU, that server fails a graph that asks for XLA.
    assert b"_XlaMustCompile" not in (tmp_path / "11" / "saved_model.pb").read_bytes()
    for mistaken in (folder, folder / "saved_model.pb"):
        with pytest.raises(UserError, match="numbered versions"):
            saved_model.next_version(mistaken)
