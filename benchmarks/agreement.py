"""How far a model's scores differ between `predict` and its SavedModel, and between batches.

python -m benchmarks.agreement MODEL_DIR RECORDS_DIR COUNT    (the first COUNT images of `test`)
"""

import sys
from pathlib import Path

import numpy as np

import mlcls_tf
from mlcls_tf.metrics.measures import mean_ap
from mlcls_tf.runtime import quiet
from tfrecords_tools.reading import Records

_ALONE = 40  # How many of the images are also tagged one at a time.


def main(model_dir: Path, records_dir: str, count: int) -> None:
    quiet.import_tensorflow()
    import tensorflow as tf

    examples = Records(records_dir).examples("test").subset(range(count))
    files, tagger = [examples.image(row) for row in range(count)], mlcls_tf.load(model_dir)
    found = list(tagger.predict_many(files))
    scores = np.array([list(each.scores.values()) for each in found])
    labels = np.array([np.isin(tagger.classes, each.labels) for each in found])
    alone = np.array([list(tagger.predict(each).scores.values()) for each in files[:_ALONE]])
    print(f"Alone and among others, scores differ by {np.abs(alone - scores[:_ALONE]).max():.1e}.")

    exported = tf.saved_model.load(model_dir / "saved_model")
    serve = exported.signatures["serving_default"]
    batches = [serve(tf.constant(files[at : at + 8])) for at in range(0, count, 8)]
    served = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
    gaps = np.abs(served["scores"] - scores)
    maps = [100 * mean_ap(each, examples.states) for each in (scores, served["scores"])]
    print(
        f"Against the SavedModel: {np.mean(gaps <= 0.02):.2%} of scores are within 0.02, and the "
        f"largest gap is {gaps.max():.3f}; {np.sum(served['labels'] != labels)} of {labels.size:,} "
        f"labels differ; mAP is {maps[0]:.2f} against {maps[1]:.2f}."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
