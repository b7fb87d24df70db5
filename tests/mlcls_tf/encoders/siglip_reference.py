"""Writes siglip_reference.json with the transformers library, which the `peer` extra installs.

python -m tests.mlcls_tf.encoders.siglip_reference
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from mlcls_tf.encoders import hub, table
from tests.mlcls_tf import tiny_siglip

FILE = Path(__file__).with_suffix(".json")
TEXTS = ("A photo of a Dog.", "крокодил и 自行车 🚲", "red " * 80)
KEPT = 16  # So many values of each embedding are stored.


def image(side):
    """float32 [1, side, side, 3]: waves that differ by row, column and channel."""
    y, x, channel = np.indices((side, side, 3))
    waves = np.sin(0.11 * (channel + 1) * x + 0.0009 * y * y) * np.cos(0.07 * y + channel)
    return (127.5 + 127 * waves).astype(np.float32)[None]


def reference(folder, tokenizer):
    import torch
    import transformers

    model = transformers.SiglipModel.from_pretrained(folder).eval().requires_grad_(False)
    tower, config = model.vision_model, model.config
    length, size = config.text_config.max_position_embeddings, config.vision_config.image_size
    padded = {"padding": "max_length", "max_length": length, "truncation": True}
    ids = tokenizer([text.lower() for text in TEXTS], **padded)["input_ids"]
    texts = model.text_model(torch.tensor(ids)).pooler_output
    seen = tower(torch.tensor(image(size) / 127.5 - 1).permute(0, 3, 1, 2))
    side = size // config.vision_config.patch_size
    grid, step = seen.last_hidden_state.reshape(1, side, side, -1), side // 7
    top_right, last_cell = grid[:, : 3 * step, 4 * step :], grid[:, -step:, -step:]
    vectors = {
        "texts": texts / texts.norm(dim=1, keepdim=True),
        "whole": seen.pooler_output[0],
        "second_token": grid[0, 0, 1],
        "top_right": tower.head(top_right.flatten(1, 2))[0],
        "last_cell": tower.head(last_cell.flatten(1, 2))[0],
    }
    kept = {name: each[..., :KEPT].double().numpy().round(6) for name, each in vectors.items()}
    return {"ids": ids} | {name: each.tolist() for name, each in kept.items()}


def main():
    import transformers

    real = hub.hub_folder(table.NAMES_MODEL, None)
    found = {"real": reference(real, transformers.AutoTokenizer.from_pretrained(real))}
    with tempfile.TemporaryDirectory() as scratch:
        tiny = tiny_siglip.write_random(Path(scratch))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(tiny / "tokenizer.json"), pad_token="<pad>"
        )
        found["tiny"] = reference(tiny, tokenizer)
    FILE.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
