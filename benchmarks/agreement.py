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
    from mlcls_tf.model.folder import StoredModel
    from mlcls_tf.serving import comparison

    examples = Records(records_dir).examples("test").subset(range(count))
    files, model = [examples.image(row) for row in range(count)], StoredModel.open(model_dir).load()
    both = comparison.answers_of_both(model, model_dir / "saved_model", files)
    maps = [100 * mean_ap(each["scores"], examples.states) for each in both]
    print(f"Against the SavedModel, {comparison.describe_gap(*both)}")
    print(f"The mAP is {maps[0]:.2f}, and the SavedModel's is {maps[1]:.2f}.")

    tagger = mlcls_tf.load(model_dir)
    alone = np.array([list(tagger.predict(each).scores.values()) for each in files[:_ALONE]])
    gap = np.abs(alone - both[0]["scores"][:_ALONE]).max()
    print(f"Alone and among others, scores differ by {gap:.1e}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
