"""What suggested photos teach, beside random ones, with a data set's labels in place of a person.

    python -m benchmarks.labelling_loop --voc=VOCdevkit/VOC2007 --work_dir=runs/loop

Photos are asked for ten at a time, as the labelling page does. The answers go to `train` with its
defaults, and the model that it would export is scored on --split. With `val` the photos come from
`train`, and with `test` from both of those. The same command resumes.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.few_labels import CAVEAT
from benchmarks.label_sets import Photos
from mlcls_tf.active.audit import audit_order
from mlcls_tf.metrics.measures import count, label_figures, mean_ap
from mlcls_tf.metrics.support import judged
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import files
from tfrecords_tools.records.states import UNKNOWN

ROUND = 10
COMPARED = (("suggested", 200), ("random", 200), ("random", 400))


class Task:
    """Photos to choose from, and others that judge the models."""

    def __init__(self, name: str, pool: Photos, scored: Photos, cache_dir: Path) -> None:
        self.name, self.pool, self.scored, self.cache_dir = name, pool, scored, cache_dir
        self._paths = [Path(path) for path in pool.paths]

    def at_random(self, photos: int, seed: int) -> list[int]:
        return audit_order(self._paths, seed)[:photos].tolist()

    def suggested(self, photos: int, seed: int) -> list[int]:
        """The rows that a person would have been asked for, in their order."""
        learner, rows = self._learner, list[int]()
        learner.order = audit_order(self._paths, seed)
        states = np.full(self.pool.states.shape, UNKNOWN, np.int8)
        asked = np.zeros(states.shape, bool)
        while len(rows) < photos:
            rows += learner.learn(states, asked).next(min(ROUND, photos - len(rows)))
            states[rows], asked[rows] = self.pool.states[rows], True
        return rows

    def quick_scores(self, answers: Photos) -> tuple[np.ndarray, np.ndarray]:
        """The scores and labels that the quick model gives the scored photos."""
        states = np.full((len(self._both.order), len(self.pool.classes)), UNKNOWN, np.int8)
        rows = {path: row for row, path in enumerate(self.pool.paths)}
        states[[rows[path] for path in answers.paths]] = answers.states
        found = self._both.learn(states)
        scores = found.scores[len(rows) :]
        return scores, scores >= found.thresholds

    @functools.cached_property
    def _learner(self):
        return self._encoded(self._paths)

    @functools.cached_property
    def _both(self):
        return self._encoded([*self._paths, *map(Path, self.scored.paths)])

    def _encoded(self, paths: list[Path]):
        from mlcls_tf.active.learner import Learner

        learner = Learner(paths, dict.fromkeys(self.pool.classes, ""), self.cache_dir)
        learner.start()
        learner.wait()
        return learner

    def figures(self, scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        truth = self.scored.only(self.pool.classes).states
        f1 = label_figures(count(labels, truth))["macro_f1"]
        return {"map": mean_ap(scores, truth), "macro_f1": float(f1)}


@dataclasses.dataclass(frozen=True)
class Run:
    """One training, on so many `photos` chosen `how`, and with the rest if `unlabelled`."""

    task: Task
    how: str
    photos: int
    seed: int = 0
    unlabelled: bool = False

    @property
    def row(self) -> str:
        return f"{self.task.name}_{self.how}_{self.photos}" + "_unlabelled" * self.unlabelled

    def answers(self) -> Photos:
        choose = self.task.suggested if self.how == "suggested" else self.task.at_random
        pool, rows = self.task.pool, choose(self.photos, self.seed) if self.photos else []
        if not self.unlabelled:
            return pool.where(np.array(rows))
        states = np.full(pool.states.shape, UNKNOWN)
        states[rows] = pool.states[rows]
        return dataclasses.replace(pool, states=states)


def train_and_score(run: Run, folder: Path) -> dict[str, float]:
    """Takes the steps of `train` up to the export, and scores the model where it is."""
    from mlcls_tf.data.photo_files import PhotoFiles
    from mlcls_tf.encoders.features import Features
    from mlcls_tf.jobs.config import TrainConfig
    from mlcls_tf.jobs.preparation import prepare
    from mlcls_tf.jobs.run_folder import RunFolder
    from mlcls_tf.jobs.training import Training
    from mlcls_tf.model.scorer import Scorer
    from mlcls_tf.runtime.cluster import Cluster
    from mlcls_tf.runtime.progress import Progress
    from tfrecords_tools.conversion.job import ensure_records
    from tfrecords_tools.reading import Records

    task, source, scratch = run.task, folder / "labels.csv", folder / "scratch"
    if not source.exists():
        run.answers().write_columns(source)
    (scratch / "model").mkdir(parents=True, exist_ok=True)
    places = {"records_dir": scratch / "records", "model_dir": scratch / "model", "source": source}
    config = TrainConfig(**{k: str(v) for k, v in places.items()}, cache_dir=str(task.cache_dir))
    with (folder / "console.txt").open("w") as console, contextlib.redirect_stdout(console):
        where = RunFolder(scratch / "model"), Cluster()
        ready = prepare(config, Records(ensure_records(config)), *where)
        with contextlib.closing(Progress(show=True)) as progress:
            job = Training(ready, *where, progress)
            job.begin()
            _, model = job.decide(learnt := job.fit())

    photos = PhotoFiles([Path(path) for path in task.scored.paths], task.cache_dir)
    features = Features(model.encoders, photos.examples, task.cache_dir)
    with photos.opened(np.arange(len(photos.examples))) as rows:
        features.extract(rows)
    scores = model.decision.scores(Scorer(model.head, features).logits(rows)["cnn"])
    assert model.classes == task.pool.classes
    figures = task.figures(scores, model.decision.labels(scores))
    states = ready.plan.examples.states[ready.plan.validation]
    if (shown := judged(states)).any():
        figures["validation_map"] = mean_ap(learnt.held_out["cnn"][:, shown], states[:, shown])
    shutil.rmtree(scratch)
    return figures


def runs_of(task: Task, seeds: int) -> Iterator[Run]:
    if task.name == "voc":
        yield Run(task, "none", 0, unlabelled=True)
        yield from (Run(task, "suggested", 100, seed, unlabelled=True) for seed in range(seeds))
    else:
        for seed, unlabelled in itertools.product(range(seeds), (False, True)):
            yield Run(task, "random", 60, seed, unlabelled)
    yield from (Run(task, *each, seed) for seed in range(seeds) for each in COMPARED)


def table(results: dict[str, list[dict[str, float]]]) -> str:
    """Markdown, with the mean over the seeds of each row."""
    lines = [
        ["Photos", "mAP", "Each seed", "Macro F1", "mAP that train prints"],
        ["---"] * 5,
    ]
    for row, seeds in results.items():
        mean = {key: 100 * np.mean([each[key] for each in seeds]) for key in seeds[0]}
        each = ", ".join(f"{100 * seed['map']:.2f}" for seed in seeds)
        printed = f"{mean['validation_map']:.1f}" if "validation_map" in mean else ""
        lines.append([row, f"{mean['map']:.2f}", each, f"{mean['macro_f1']:.1f}", printed])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--voc", type=Path, help="The folder VOC2007.")
    add("--domains", type=Path, nargs="*", default=[], help="Folders with a table for each split.")
    add("--work_dir", type=Path, required=True, help="Holds the answers and the results.")
    add("--cache_dir", type=Path, help="The feature cache. Default: in --work_dir.")
    add("--split", choices=("val", "test"), default="val", help="The photos to score.")
    add("--seeds", type=int, default=3, help="How many times to draw the random photos.")
    add("--pool", type=int, default=10**9, help="Choose from only so many photos, drawn at random.")
    add("--scored", type=int, default=10**9, help="Score only so many photos, drawn at random.")
    add("--only", default="", help="The beginnings of rows' names, with commas between them.")
    add("--quick", action="store_true", help="Score the page's quick model, and train nothing.")
    options = parser.parse_args()

    pools = ("train",) if options.split == "val" else ("train", "val")
    sets = {}
    if options.voc:
        splits = "".join(pools), options.split
        sets["voc"] = [Photos.of_voc(options.voc.resolve(), split) for split in splits]
    for folder in map(Path.resolve, options.domains):
        tables = [[folder / f"{name}.csv" for name in each] for each in (pools, [options.split])]
        sets[folder.name] = [Photos.of_table(*each) for each in tables]
    cache_dir, runs = options.cache_dir or options.work_dir / "features", []
    for name, (pool, scored) in sets.items():
        task = Task(name, pool.draw(options.pool), scored.draw(options.scored), cache_dir)
        runs += runs_of(task, options.seeds)
    if not (runs := [run for run in runs if run.row.startswith(tuple(options.only.split(",")))]):
        parser.error("There is nothing to run. Give --voc or --domains, and check --only.")

    quiet.import_tensorflow()
    results: dict[str, list[dict[str, float]]] = {}
    for run in runs:
        sizes = f"{options.split}_{len(run.task.pool.paths)}_{len(run.task.scored.paths)}"
        folder = options.work_dir / (sizes + "_quick" * options.quick) / f"{run.row}_seed{run.seed}"
        if not (result := folder / "result.json").exists():
            if options.quick:
                figures = run.task.figures(*run.task.quick_scores(run.answers()))
            else:
                figures = train_and_score(run, folder)
            files.write_text(result, json.dumps(figures))
        results.setdefault(run.row, []).append(json.loads(result.read_text(encoding="utf-8")))
        print(folder.name, results[run.row][-1], flush=True)
    print(f"\nScored on {options.split}.\n\n{table(results)}\n\n{CAVEAT}")


if __name__ == "__main__":
    main()
