"""Tiny SigLIP models, saved as the transformers library saves one."""

import json

import numpy as np
import safetensors.numpy
import tokenizers

DEPTH, WIDTH, HEADS, LAYERS, LENGTH = 16, 24, 2, 2, 12
COLOURS = {"red": (230, 25, 25), "green": (25, 230, 25), "blue": (25, 25, 230)}
WORDS = ("<pad>", "<eos>", "<unk>", *COLOURS)


def shapes(patch, side):
    """The name and shape of every weight."""
    layers = {"text_model.head": (DEPTH, DEPTH), "text_model.final_layer_norm": (DEPTH,)}
    mlp = {"mlp.fc1": (WIDTH, DEPTH), "mlp.fc2": (DEPTH, WIDTH)}
    block = {f"self_attn.{each}_proj": (DEPTH, DEPTH) for each in ("q", "k", "v", "out")}
    block |= {"layer_norm1": (DEPTH,), "layer_norm2": (DEPTH,), **mlp}
    for tower in ("text", "vision"):
        for index in range(LAYERS):
            layers |= {f"{tower}_model.encoder.layers.{index}.{k}": v for k, v in block.items()}
    vision = {"embeddings.patch_embedding": (DEPTH, 3, patch, patch), "post_layernorm": (DEPTH,)}
    pool = {"attention.out_proj": (DEPTH, DEPTH), "layernorm": (DEPTH,), **mlp}
    vision |= {f"head.{name}": shape for name, shape in pool.items()}
    layers |= {f"vision_model.{name}": shape for name, shape in vision.items()}
    return {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        "text_model.embeddings.token_embedding.weight": (len(WORDS), DEPTH),
        "text_model.embeddings.position_embedding.weight": (LENGTH, DEPTH),
        "vision_model.embeddings.position_embedding.weight": (side * side, DEPTH),
        "vision_model.head.attention.in_proj_weight": (3 * DEPTH, DEPTH),
        "vision_model.head.attention.in_proj_bias": (3 * DEPTH,),
        "vision_model.head.probe": (1, 1, DEPTH),
        "logit_scale": (1,),
        "logit_bias": (1,),
    }


def write_random(folder):
    """Takes 28-pixel images, in 4-pixel patches."""
    rng = np.random.RandomState(0)  # Its stream is frozen, and reference numbers depend on it.
    stored = {
        name: rng.normal(float("norm" in name and name.endswith("weight")), 0.3, shape)
        for name, shape in sorted(shapes(4, 7).items())
    }
    return _write(folder, stored, 4, 7)


def write_colour_reader(folder):
    """Its weights are set by hand, so that it knows the words of `COLOURS` and nothing else.

    Each colour has a direction, and grey and every other word share a fourth.
    """
    stored = {
        name: np.full(shape, float("norm" in name and name.endswith("weight")))
        for name, shape in shapes(16, 14).items()
    }
    directions, same = np.kron(np.eye(4, DEPTH // 2), [1, -1]), np.eye(DEPTH)
    excess = directions[:3].T @ (np.eye(3) - 1 / 3)
    stored["vision_model.embeddings.patch_embedding.weight"] += excess[..., None, None] / 16**2
    stored["vision_model.embeddings.patch_embedding.bias"] += 0.2 * directions[3]
    stored["vision_model.post_layernorm.weight"][:6] = 5  # A little colour outweighs much grey.
    stored["vision_model.head.attention.in_proj_weight"][2 * DEPTH :] = same
    stored["vision_model.head.attention.out_proj.weight"] = same
    stored["text_model.embeddings.token_embedding.weight"][1:] = [
        *(1e-4 * directions[[3, 3]]),
        *directions[:3],
    ]
    for name in ("v", "out"):
        stored[f"text_model.encoder.layers.0.self_attn.{name}_proj.weight"] = same
    stored["text_model.head.weight"] = same
    stored["logit_scale"] += np.log(15)
    return _write(folder, stored, 16, 14)


def _write(folder, stored, patch, side):
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: each.astype(np.float32) for name, each in stored.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    tower = {"hidden_size": DEPTH, "intermediate_size": WIDTH}
    tower |= {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    config = {
        "model_type": "siglip",
        "text_config": tower | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH},
        "vision_config": tower | {"patch_size": patch, "image_size": patch * side},
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <eos>", special_tokens=[("<eos>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
