"""Rates of the pieces that a whole command's start-up would hide.

python -m benchmarks.ours TASK ARGUMENT...    (run by benchmarks.speed)
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from benchmarks.harness import rates
from mlcls_tf.runtime import quiet


def vgg(records_dir: str, size: int, stride: int, batch: int, repeats: int) -> list[float]:
    """Whole-network steps of the training loop, with their input pipeline and both losses."""
    quiet.import_tensorflow()
    from mlcls_tf.data.splits import Plan
    from mlcls_tf.encoders.encoder import Encoder
    from mlcls_tf.encoders.spec import EncoderSpec
    from mlcls_tf.heads.head import Head
    from mlcls_tf.heads.spec import HeadSpec
    from mlcls_tf.runtime.cluster import Cluster
    from mlcls_tf.runtime.precision import choose_runtime
    from mlcls_tf.training import objectives
    from mlcls_tf.training.journal import Journal
    from mlcls_tf.training.loop import Loop, Schedule
    from mlcls_tf.training.optimizers import Optimization
    from mlcls_tf.training.recipe import Recipe
    from tfrecords_tools.reading import Records

    records, cluster, rows = Records(records_dir), Cluster(), np.arange(batch)
    plan = Plan(records.examples("train"), rows, rows)
    with cluster.strategy.scope():
        spec = EncoderSpec("dilated_vgg16", size, output_stride=stride)
        encoder = Encoder(spec, choose_runtime())
        head = Head(HeadSpec(len(records.classes), dropout=0.3), [encoder])
    objective = objectives.whole(head, encoder, plan, Recipe())
    loop, ends = Loop(cluster, objective, Optimization("adamw", 1e-5, 0.01), 0), []
    # An epoch is one step. The first is traced, and the last checks the weights.
    schedule = Schedule(rows, repeats + 2, batch, 0)
    loop.run(schedule, Journal(), after_epoch=lambda *_: ends.append(time.perf_counter()))
    return (batch / np.diff(ends[:-1])).tolist()


def pipeline(records_dir: str, size: int, repeats: int) -> list[float]:
    """Augmented batches with their masks, in images a second a core."""
    quiet.import_tensorflow()
    from mlcls_tf.data import pixels
    from mlcls_tf.runtime.cluster import Cluster
    from mlcls_tf.training.loop import Schedule
    from tfrecords_tools.reading import Records

    examples = Records(records_dir).examples("train")
    schedule = Schedule(np.resize(np.arange(len(examples)), 32_000), 1, 32, 0)
    load = pixels.augmented(examples, size, -(-size // 8), 0.5, True, 0)
    batches = iter(Cluster().feed(schedule.batch_at, range(schedule.steps), load))
    found = rates(lambda: [next(batches)["states"] for _ in range(64)], 64 * 32, repeats)
    return [rate / os.cpu_count() for rate in found]


def runner(path: str) -> Callable[[np.ndarray], np.ndarray]:
    """An ONNX or LiteRT file in its own runtime, from pixels to scores."""
    if path.endswith(".onnx"):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda images: session.run(None, {"images": images})[0]
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(path, num_threads=os.cpu_count()).get_signature_runner()
    return lambda images: run(images=images)["scores"]


def exported_map(path: str, size: int, records_dir: str) -> float:
    """On the test split, an image at a time, resized as the manual says."""
    from mlcls_tf.metrics.measures import mean_ap
    from tfrecords_tools.reading import Records

    run, examples, scores = runner(path), Records(records_dir).examples("test"), []
    for row in range(len(examples)):
        photo = Image.open(io.BytesIO(examples.image(row)))
        scores.append(run(np.float32(photo.resize((size, size), Image.Resampling.BILINEAR))[None]))
    return mean_ap(np.concatenate(scores), examples.states)


def exported(path: str, size: int, repeats: int, *batches: int) -> list[list[float]]:
    run = runner(path)

    def rate(batch: int) -> list[float]:
        images = np.random.default_rng(0).uniform(0, 255, (batch, size, size, 3)).astype(np.float32)
        return rates(lambda: run(images), batch, repeats)

    return list(map(rate, batches))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (vgg, pipeline, exported, exported_map)}
    print(
        json.dumps(
            tasks[sys.argv[1]](*(int(word) if word.isdigit() else word for word in sys.argv[2:]))
        )
    )
