"""Processor seconds that the class names take, apart from the image tower's pass over each photo.

python -m benchmarks.names_speed WORDS    (a text file with 200 or more names, one on each line)
"""

import sys
import tempfile
import time
from pathlib import Path

from mlcls_tf.runtime import quiet

_BATCH = 50


def main(words: list[str]) -> None:
    quiet.import_tensorflow()
    import tensorflow as tf

    from mlcls_tf.runtime.precision import choose_runtime
    from mlcls_tf.runtime.progress import Progress
    from mlcls_tf.training.names import name_scores, names_encoder

    runtime = choose_runtime()
    windows = tf.random.normal([_BATCH, *names_encoder(224, runtime).shape])
    print("| Names | Reading them | Scoring 5,000 photos | 50,000 |\n" + "|---" * 4 + "|")
    for count in (20, 200):
        with tempfile.TemporaryDirectory() as cache:
            moments = [time.process_time()]
            scores = name_scores(words[:count], {}, runtime, Path(cache), Progress())
        score = tf.function(scores.__call__, autograph=False)
        for photos in (5000, 50_000):
            moments.append(time.process_time())
            for _ in range(photos // _BATCH):
                score(windows)
        ends = [*moments[1:], time.process_time()]
        cells = [f"{end - start:.1f}" for start, end in zip(moments, ends, strict=True)]
        print(f"| {count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text(encoding="utf-8").splitlines())
