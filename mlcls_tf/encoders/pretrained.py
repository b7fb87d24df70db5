"""From the value of --trunk to an encoder with its first weights."""

import dataclasses
import json
from pathlib import Path

import safetensors

from mlcls_tf.encoders import hub, table, weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError


def find(
    name: str,
    image_size: int,
    output_stride: int = 16,
    weights_file: str | None = None,
    *,
    layers: tuple[int, ...] = (),
    tiles: int = 1,
) -> Pretrained:
    """Reads a trunk's settings and weights, after downloading them if need be.

    Args:
        name: The value of --trunk.
        image_size: The side of the square that the trunk is to see.
        output_stride: Pixels to a cell of the map, for a trunk that has the choice.
        weights_file: A local copy of a built-in trunk's weights.
        layers: As in `EncoderSpec`, and so is `tiles`.
    """
    spec = EncoderSpec(table.kind_named(name), image_size, name, output_stride=output_stride)
    spec = dataclasses.replace(spec, layers=layers, tiles=tiles)
    found = _read(spec, weights_file) if spec.facts.pretrained else Pretrained(spec, {})
    if (layers or tiles > 1) and not found.spec.facts.divisible:
        raise UserError(f"--layers and --tiles apply to DINOv2 only, which --trunk={name} is not.")
    return found


def _read(spec: EncoderSpec, weights_file: str | None) -> Pretrained:
    name, place = spec.name, path_of(weights_file) if weights_file else _locate(spec)
    try:
        if not spec.facts.built_in:
            spec = dataclasses.replace(spec, kind=_kind_in(place))
        return spec.module.pretrained(spec, place)
    except (safetensors.SafetensorError, OSError, ValueError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{place} does not hold the weights of --trunk={name}: {cause}") from error


def first_encoder(found: Pretrained, runtime: Runtime, seed: int = 0) -> Encoder:
    """The encoder with its pretrained weights, or with seeded ones where it has none."""
    with weights.seeded(seed):
        encoder = Encoder(found.spec, runtime)
    if found.trunk:
        try:
            weights.assign(encoder.named_weights(), found.trunk)
        except ValueError as error:
            raise UserError(f"The weights do not fit --trunk={found.spec.name}: {error}") from error
    encoder.first_neck = found.neck
    return encoder


def _locate(spec: EncoderSpec) -> Path | str:
    """The trunk's local files or, failing that, its name, which KerasHub may know."""
    facts, name = spec.facts, spec.name
    if facts.built_in or name.startswith(table.HUB_PREFIX):
        folder = hub.hub_folder(table.repository_of(name), facts.weights_flag)
        return folder / "model.safetensors" if facts.built_in else folder
    return path_of(name) if path_of(name).is_dir() else name


def _kind_in(place: Path | str) -> str:
    """The row that reads the model in a folder. What no row claims goes to KerasHub."""
    config = Path(place) / "config.json"
    model_type = json.loads(config.read_bytes()).get("model_type") if config.is_file() else None
    claims = (kind for kind, row in table.TRUNKS.items() if model_type in row.model_types)
    return next(claims, "keras_hub")
