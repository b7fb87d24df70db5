"""Runs a `Worker` on each core or GPU of a Ray cluster, through Ray Data.

The command's own process still lists the photos, keeps the ledger and writes the output.
"""

import contextlib
import dataclasses
import importlib
import logging
import os
import pickle
import site
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mlcls_tf.runtime import quiet
from mlcls_tf.serving.rows import batched
from mlcls_tf.serving.worker import Results, Worker, model_digest
from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError

_BLOCK = 128  # The photos of one task. A worker that dies loses the tasks that it has begun.
_RETRIES = 3  # By default, Ray would try for ever a photo that crashes its worker.


def import_ray(address: str) -> Any:
    """Ray reads these settings when it is imported. They change the whole process."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":  # Despite its name, this keeps Ray on loopback on every system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray = importlib.import_module("ray")
    importlib.import_module("ray.data")
    warnings.filterwarnings("ignore", "`ray_remote_args`")  # Nothing else limits the retries.
    return ray


@dataclasses.dataclass(frozen=True)
class RayWorkers(Worker):
    """A `Worker` whose photos are tagged by others. They must see the same files at the same paths.

    Attributes:
        address: The cluster's, or `auto`, or `local` to start one.
    """

    address: str

    def classes(self) -> Sequence[str]:
        quiet.import_tensorflow()
        from mlcls_tf.model.folder import StoredModel

        stored = StoredModel.open(self.model_dir)
        stored.decision(self.point)
        return stored.classes

    def tag(self, photos: Iterable[str]) -> Results:
        paths = (os.fsencode(Path(photo).absolute()) for photo in photos)
        blocks = [pa.table({"photo": block}) for block in batched(paths, _BLOCK)]
        heatmaps_dir = self.heatmaps_dir.absolute() if self.heatmaps_dir else None
        worker = Worker(self.model_dir.absolute(), self.point, self.digest, heatmaps_dir)
        with _connected(self.address) as ray:
            settings = ray.data.DataContext.get_current()
            settings.execution_options.preserve_order = True
            settings.enable_progress_bars = settings.print_on_execution_start = False
            resources = ray.cluster_resources()
            gpus, cores = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
            tagged = ray.data.from_arrow(blocks).map_batches(
                _Actor,
                fn_constructor_args=(worker, not gpus),
                batch_size=None,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(size=min(gpus or cores or 1, len(blocks))),
                num_cpus=int(not gpus),
                num_gpus=int(gpus > 0),
                max_task_retries=_RETRIES,
            )
            try:
                for block in tagged.iter_batches(batch_size=None, batch_format="pyarrow"):
                    results = pickle.loads(block["results"][0].as_py())
                    if isinstance(results, UserError):
                        raise results
                    yield from results
            except ray.exceptions.RayError as error:
                raise UserError(f"Ray failed. The same command resumes. {error}") from error


class _Actor:
    def __init__(self, worker: Worker, has_one_core: bool) -> None:
        limits.configure_image_libraries()
        if has_one_core:
            os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
        self._worker = worker
        self._sees_model = model_digest(worker.model_dir) == worker.digest

    def __call__(self, block: pa.Table) -> pa.Table:
        """One row, with the list of the photos' results or the error that ends the job."""
        results: object
        try:
            if not self._sees_model:
                raise UserError(
                    f"A worker does not find the same model in {self._worker.model_dir}. Every "
                    "machine must see the model and the photos at the same paths."
                )
            results = list(self._worker.tag(map(os.fsdecode, block["photo"].to_pylist())))
        except UserError as error:
            results = error
        return pa.table({"results": [pickle.dumps(results)]})


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    ray = import_ray(address)
    with contextlib.ExitStack() as stack:
        own: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(_private_home())
            # Ray would ask the cloud's metadata server about any TPU that it found.
            own = {"include_dashboard": False, "resources": {"TPU": 0}}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"--ray={address}: {error}") from error
        stack.callback(ray.shutdown)
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield ray


@contextlib.contextmanager
def _private_home() -> Iterator[None]:
    """Gives the processes that Ray starts a home folder that holds an empty cluster config.

    Without that file, Ray asks three clouds' metadata addresses where it runs, even when its usage
    statistics are off. It has no setting for this.
    """
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
        changes = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
        before = {name: os.environ[name] for name in changes if name in os.environ}
        os.environ.update(changes)
        try:
            yield
        finally:
            for name in changes:
                del os.environ[name]
            os.environ.update(before)
