"""Everything that training needs and can refuse, worked out before the model folder is touched."""

import dataclasses
from pathlib import Path

from mlcls_tf.data.seen import Seen
from mlcls_tf.data.split_names import VALIDATION, split_names
from mlcls_tf.data.splits import Plan, default_eval_split, plan_splits, with_unlabelled
from mlcls_tf.encoders import pretrained, weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.jobs import input_size
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics import census
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.model.model import Model
from mlcls_tf.runtime import extras
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.precision import choose_runtime
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import unlabelled_records
from tfrecords_tools.reading import Records


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A run that is ready to begin.

    Attributes:
        config: Its flags, with every default filled in.
        given: The same as the user gave them.
        records: Its data.
        plan: Which images train, and which are scored for validation.
        taught_plan: The same with the unlabelled images, if the class names may tag them.
        eval_split: The split to score at the end.
        encoders: With their pretrained or inherited weights.
        trunk_digest: Of the pretrained weights. Empty for a trunk from scratch or a warm start.
        parent: The model of --init_from, or the run's own copy of it.
        parent_model: The same, loaded.
        parent_seen: The images that it has trained on.
        size_note: Why the input has its size, or "" if that is the usual or a given one.
    """

    config: TrainConfig
    given: TrainConfig
    records: Records
    plan: Plan
    taught_plan: Plan
    eval_split: str
    encoders: list[Encoder]
    trunk_digest: str
    parent: StoredModel | None
    parent_model: Model | None
    parent_seen: Seen
    size_note: str = ""


def prepare(config: TrainConfig, records: Records, run: RunFolder, cluster: Cluster) -> Prepared:
    """Fills in the defaults, splits the data and builds the encoders."""
    given = config
    config, size_note, parent, plan = _settle(given, records, run)
    if len(plan.train):
        census.check_learnable(records.classes, plan.examples.states[plan.train])
    elif not given.allows_names:
        raise UserError(f"Without labels, only the class names can teach. {given.names_advice}")
    taught = _with_unlabelled(given, records, plan, cluster) if given.allows_names else plan
    eval_split = _eval_split(config, records)

    with cluster.strategy.scope():
        runtime = choose_runtime(config.precision, config.facts.gains_from_16_bits)
        if parent:
            _check_same_trunk(parent, config)
            specs = (_in_arithmetic(parent.encoders[0], config), *parent.encoders[1:])
            parent_model, digest = dataclasses.replace(parent, encoders=specs).load(runtime), ""
            first = parent_model.encoders[0]
        else:
            goes_on = run.is_from_earlier_release() and _matches(config, records, plan, run)
            found = _find(config, fine_decoding=not goes_on)
            parent_model, digest = None, weights.digest_of(found.trunk) if found.trunk else ""
            first = pretrained.first_encoder(found, runtime, config.seed)
    # A transformer computes the same either way, so tuning shares a frozen run's features.
    if not config.epochs or (config.head_epochs and config.facts.gives_tokens):
        first.round_kernels()
    first.freeze_blocks(config.frozen_blocks)
    encoders = list(map(first.like, first.spec.at_sizes(config.second_size, config.flips)))
    seen = parent.seen if parent else Seen()
    data = records, plan, taught, eval_split
    return Prepared(config, given, *data, encoders, digest, parent, parent_model, seen, size_note)


def _filled(given: TrainConfig, records: Records) -> TrainConfig:
    trained = split_names(given.train_split)
    return given.for_images(sum(records.splits.get(name, 0) for name in trained))


def _find(config: TrainConfig, fine_decoding: bool) -> Pretrained:
    assert config.image_size, "The defaults are filled in."
    place = config.trunk_name, config.image_size, config.output_stride, config.vgg_weights
    found = pretrained.find(*place, layers=config.layer_numbers, tiles=config.tiles or 1)
    spec = dataclasses.replace(found.spec, fine_decoding=fine_decoding)
    return dataclasses.replace(found, spec=_in_arithmetic(spec, config))


def _in_arithmetic(spec: EncoderSpec, config: TrainConfig) -> EncoderSpec:
    config.check_quantizable(spec.facts)
    if config.quantize:
        extras.import_onnx(by="--quantize")
    return spec.quantized(config.quantize)


def _matches(config: TrainConfig, records: Records, plan: Plan, run: RunFolder) -> bool:
    """Whether the folder holds a run with these flags and this data."""
    return not run.differences(run.identity(config, plan, records.classes, None))


def _with_defaults(
    given: TrainConfig, records: Records, plan: Plan, run: RunFolder
) -> tuple[TrainConfig, str]:
    """The flags with today's defaults, or with those that the run in the folder began with."""
    larger, note = input_size.for_boxes(given, plan.examples.subset(plan.train))
    earlier = _filled(dataclasses.replace(given, act_loss=given.act_loss or "rms"), records)
    if run.has_work() and _matches(earlier, records, plan, run):
        if larger != given:
            note = (
                f"This run keeps its {earlier.image_size} pixels. Its objects are small, so a new "
                f"one would have {input_size.spelt(larger)}."
            )
        return earlier, note
    return _filled(larger, records), note


def _with_unlabelled(config: TrainConfig, records: Records, plan: Plan, cluster: Cluster) -> Plan:
    more = None
    if config.unlabelled:
        with cluster.chief_first():
            photos = Records(unlabelled_records(config.unlabelled, records.classes))
        # A test split is for judging the model, whichever source it is in.
        splits = [name for name in photos.splits if name != "test"]
        if not splits:
            raise UserError(f"--unlabelled={config.unlabelled} has only a test split.")
        more = photos.examples("+".join(splits))
        cluster.require_same("unlabelled photos", more.fingerprint())
    return with_unlabelled(plan, more, config.cache_path)


def _settle(
    given: TrainConfig, records: Records, run: RunFolder
) -> tuple[TrainConfig, str, StoredModel | None, Plan]:
    """The filled flags, the note on their size, the warm start and the plan.

    A run that goes on keeps the warm start that it began with; a new one reads --init_from.
    """

    def start_from(model_dir: Path | None) -> tuple[TrainConfig, str, StoredModel | None, Plan]:
        parent = StoredModel.open(model_dir) if model_dir else None
        flags = input_size.like_parent(given, parent.encoders[0]) if parent else given
        folds, seen = _folds(_filled(flags, records), parent), parent.seen if parent else None
        plan = plan_splits(
            records, given.cache_path, given.train_split, given.val_split, folds, seen
        )
        return *_with_defaults(flags, records, plan, run), parent, plan

    if given.init_from and run.started_from(given.init_from):
        config, note, parent, plan = start_from(run.initial)
        if _matches(config, records, plan, run) or (run.has_work() and not given.overwrite):
            return config, note, parent, plan
    return start_from(path_of(given.init_from) if given.init_from else None)


def _folds(config: TrainConfig, parent: StoredModel | None) -> int | None:
    """--folds, or 0 where folds would be dear or dishonest, or None to let the size decide."""
    trunk_has_trained = parent is not None and not parent.frozen_trunk
    if config.folds and trunk_has_trained:
        raise UserError("--folds cannot be used: the trunk of --init_from has trained on images.")
    if config.folds is not None:
        return config.folds
    is_cheap = config.facts.gives_tokens and not (config.epochs or config.annotator_epochs)
    return None if is_cheap and config.head_epochs and not trunk_has_trained else 0


def _eval_split(config: TrainConfig, records: Records) -> str:
    """The split to score at the end. It is checked now, before hours are spent."""
    trained = split_names(config.train_split)
    split = config.eval_split or default_eval_split(records, trained)
    if split != VALIDATION and config.eval_split:
        records.examples(split)
        if set(split_names(split)) & set(trained):
            raise UserError(
                f"--eval_split={split} is trained on, so its score would mean nothing. Pass "
                "--eval_split=val for the validation data."
            )
    return split


def _check_same_trunk(parent: StoredModel, config: TrainConfig) -> None:
    first = parent.encoders[0]
    if parent.head.texts and len(parent.encoders) == 1:
        raise UserError(
            "The model of --init_from is its class names alone, and has no trained weights to "
            "start from. Train without it."
        )
    pairs = {
        "trunk": (first.name, config.trunk),
        "image_size": (first.image_size, config.image_size),
        "tiles": (first.tiles, config.tiles or 1),
        "layers": tuple(",".join(map(str, each)) for each in (first.layers, config.layer_numbers)),
        "output_stride": (first.output_stride, config.output_stride),
        "context": (parent.head.context, config.context),
    }
    for name, (theirs, ours) in pairs.items():
        if theirs != ours:
            raise UserError(
                f"The model of --init_from has --{name}={theirs}, and this run has "
                f"{'none' if ours == '' else ours}. Pass the same value."
            )
