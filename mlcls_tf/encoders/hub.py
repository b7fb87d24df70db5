"""Gets pretrained models from Hugging Face. Once cached, they need no connection."""

from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors
from huggingface_hub import errors

from mlcls_tf.encoders.table import TRUNKS
from tfrecords_tools.base.errors import UserError

_WEIGHTS = ("model*.safetensors", "model*.weights.h5")


def cached_folder(repository: str) -> Path | None:
    """The local copy of a model, if it has been downloaded."""
    config = huggingface_hub.try_to_load_from_cache(
        repository, "config.json", revision=_revision(repository)
    )
    if isinstance(config, str):
        folder = Path(config).parent
        if (folder / "model.safetensors").exists() or (folder / "model.weights.h5").exists():
            return folder
    return None


def hub_folder(repository: str, flag: str | None, needed: str = "config.json") -> Path:
    """The local copy of a model, downloaded if need be, without any file that could hold code.

    Args:
        repository: Such as `facebook/dinov2-small`. One in the table of trunks is taken at the
            revision given there.
        flag: The flag by which a user can give a local copy instead, if there is one.
        needed: A JSON file that a copy made by another library may lack.
    """
    try:
        if (folder := cached_folder(repository)) and (folder / needed).exists():
            return folder
        # The settings come first, so that a folder with weights is known to be whole.
        for patterns in (["*.json"], list(_WEIGHTS)):
            place = huggingface_hub.snapshot_download(
                repository, revision=_revision(repository), allow_patterns=patterns
            )
        return Path(place)
    except errors.GatedRepoError as error:
        raise UserError(
            f"{repository} is a gated model. Accept its terms at https://huggingface.co/"
            f"{repository}, and log in with `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"Hugging Face has no public model named {repository}."
            + f" Check the spelling of {flag}, or log in with `hf auth login` if it is private."
            * bool(flag)
        ) from error
    except Exception as error:  # The hub's other errors, and those of its HTTP client.
        raise UserError(
            f"Cannot download {repository} from Hugging Face: {str(error).splitlines()[0]}"
            + f" Run this again to retry, or fetch it yourself and give its path as {flag}."
            * bool(flag)
        ) from error


def read_safetensors(folder: Path, prefix: str = "") -> dict[str, np.ndarray]:
    """A model's weights whose names start with `prefix`, in float32, from one file or several."""
    weights: dict[str, np.ndarray] = {}
    for path in sorted(folder.glob(_WEIGHTS[0])):
        with safetensors.safe_open(path, "numpy") as file:
            names = [name for name in list(file.keys()) if name.startswith(prefix)]
            weights |= {name: np.asarray(file.get_tensor(name), np.float32) for name in names}
    if not weights:
        raise ValueError("it has no model.safetensors")
    return weights


def _revision(repository: str) -> str | None:
    pinned = {name: commit for row in TRUNKS.values() for name, commit in row.revisions.items()}
    return pinned.get(repository)
