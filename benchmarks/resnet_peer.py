"""What a user would do instead: fine-tune a timm ResNet in the time that there is.

python -m benchmarks.resnet_peer SET MODEL SECONDS OUTPUT    (run by benchmarks.domains)

It trains with random crops and flips, AdamW and a one-cycle schedule, and keeps the best epoch on
val. The image is as large as allows ten epochs, within the network's 224 pixels or, for a set with
small boxes, 448. The time counts from the start of the process to the scores of the test split.
"""

import copy
import json
import math
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import timm
import torch
from PIL import Image
from torchvision.transforms import v2

from mlcls_tf.metrics.measures import mean_ap
from tfrecords_tools.records.states import PRESENT, UNKNOWN

BEGAN = time.monotonic() - (time.time() - psutil.Process().create_time())
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HAS_BFLOAT16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
EPOCHS, MOST_EPOCHS, LEAST_SIZE, RATE = 10, 100, 96, 2e-3
NORMALISE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def forward(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    images = NORMALISE(images.to(DEVICE)).contiguous(memory_format=torch.channels_last)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BFLOAT16):
        return model(images).float()


def logits_of(model: torch.nn.Module, images: torch.Tensor) -> np.ndarray:
    with torch.inference_mode():
        return torch.cat([forward(model.eval(), each) for each in images.split(16)]).cpu().numpy()


def pixel_seconds(model: torch.nn.Module) -> float:
    """The time to train on one pixel."""
    model, images = copy.deepcopy(model), torch.zeros(16, 3, 160, 160, dtype=torch.uint8)
    for _ in range(2):
        began = time.monotonic()
        forward(model, images).sum().backward()
        next(model.parameters()).grad.cpu()
    return (time.monotonic() - began) / images[:, 0].numel()


def has_small_boxes(folder: Path) -> bool:
    """Whether the median box would be under 32 pixels at 224."""
    path = folder / "source" / "train" / "_annotations.coco.json"
    if not path.exists():
        return False
    content = json.loads(path.read_bytes())
    areas = [math.prod(Image.open(path.parent / e["file_name"]).size) for e in content["images"]]
    shares = [math.prod(e["bbox"][2:]) / areas[e["image_id"]] for e in content["annotations"]]
    return 224 * np.median(shares) ** 0.5 < 32


def main(folder: Path, name: str, seconds: float, output: Path) -> None:
    torch.manual_seed(0)
    labels = dict(np.load(folder / "labels.npz"))
    if "val_files" not in labels:
        is_held = np.random.default_rng(0).permutation(len(labels["train_files"])) % 10 == 0
        for key in ("files", "states"):
            whole = labels[f"train_{key}"]
            labels[f"val_{key}"], labels[f"train_{key}"] = whole[is_held], whole[~is_held]
    counts = {split: len(labels[f"{split}_files"]) for split in ("train", "val", "test")}
    states = torch.from_numpy(labels["train_states"]).to(DEVICE)
    targets, known = (states == PRESENT).float(), (states != UNKNOWN).float()

    model = timm.create_model(name, pretrained=True, num_classes=targets.shape[1])
    model = model.to(DEVICE, memory_format=torch.channels_last)
    model.get_classifier().bias.data = targets.mean(0).logit(1e-3)
    pixel, epoch_images = pixel_seconds(model), counts["train"] + counts["val"] / 3
    fitting = (max(BEGAN + seconds - time.monotonic(), 0) / EPOCHS / epoch_images / pixel) ** 0.5
    size = int(np.clip(fitting // 32 * 32, LEAST_SIZE, 448 if has_small_boxes(folder) else 224))

    def read(split: str) -> torch.Tensor:
        pictures = (Image.open(folder / each).convert("RGB") for each in labels[f"{split}_files"])
        squares = [each.resize((size, size), Image.Resampling.BILINEAR) for each in pictures]
        return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)

    train, val, test = map(read, counts)
    augment = v2.Compose([v2.RandomResizedCrop(size, (0.7, 1)), v2.RandomHorizontalFlip()])
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    # The cycle follows the clock, so that it ends just as the time does.
    start, batch = time.monotonic(), 16 if len(train) < 2000 else 32
    length = BEGAN + seconds - start - pixel * size**2 * (len(val) + len(test)) / 3
    best, curve, done = (-1.0, model.state_dict()), [], 0.0
    while done < 1:
        model.train()
        batches = torch.randperm(len(train)).tensor_split(math.ceil(len(train) / batch))
        for at, rows in enumerate(batches, start=1):
            by_steps = (len(curve) + at / len(batches)) / MOST_EPOCHS
            if (done := max((time.monotonic() - start) / max(length, 1e-9), by_steps)) >= 1:
                break
            phase = 1 - done / 0.25 if done < 0.25 else (done - 0.25) / 0.75
            optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * phase)) / 2
            logits = forward(model, torch.stack([augment(each) for each in train[rows]]))
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                logits, targets[rows], known[rows]
            ).backward()
            optimizer.step()
        curve.append(mean_ap(logits_of(model, val), labels["val_states"]))
        if curve[-1] > best[0]:
            best = curve[-1], copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    np.save(output, logits_of(model, test))
    print(json.dumps({"size": size, "val_map_by_epoch": curve}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))
