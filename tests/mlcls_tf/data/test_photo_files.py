import numpy as np
from PIL import Image

from mlcls_tf.data import near_copies
from mlcls_tf.data.photo_files import PhotoFiles
from tfrecords_tools.conversion.job import unlabelled_records
from tfrecords_tools.images import decoding
from tfrecords_tools.reading import Records


def write(path, seed):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (64, 80, 3), np.uint8)).save(path)
    return path


def opened(photos, cache):
    files = PhotoFiles(photos, cache)
    with files.opened(np.arange(len(photos))) as rows:
        return files, rows.tolist()


def test_photos_are_known_as_their_records_are(tmp_path):
    photos = [write(tmp_path / "photos" / name, 0) for name in ("a.jpg", "b.png", "c.tif")]
    examples = Records(unlabelled_records(tmp_path / "photos", ["cat"])).examples("train")
    files, rows = opened([*photos, tmp_path / "gone.jpg"], tmp_path / "cache")

    assert rows == [0, 1, 2] and "no such image" in files.problems[3]
    assert files.examples.digests[:3] == examples.digests
    assert files.examples.image(2) == examples.image(2)
    assert np.array_equal(files.signatures[:3], near_copies.signatures(examples, tmp_path))


def test_only_a_changed_photo_is_decoded_again(tmp_path, monkeypatch):
    photos, cache = [write(tmp_path / f"{seed}.png", seed) for seed in range(3)], tmp_path / "cache"
    before, _ = opened(photos, cache)
    write(photos[1], 2)
    read, real = [], decoding.read_image
    monkeypatch.setattr(decoding, "read_image", lambda path: read.append(path) or real(path))

    after, _ = opened(photos, cache)
    assert read == [photos[1]]
    assert after.examples.digests == [before.examples.digests[row] for row in (0, 2, 2)]
    assert np.array_equal(after.signatures, before.signatures[[0, 2, 2]])

    for path in cache.rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert opened(photos, cache)[0].examples.digests == after.examples.digests
