"""The same work in plain PyTorch: bfloat16 where the processor has it, and channels last.

python -m benchmarks.peer TASK ARGUMENT...    (run by benchmarks.speed; needs the `peer` extra)
"""

import csv
import json
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional

from benchmarks.harness import rates

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


def autocast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16)


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], size: int) -> None:
        self.paths, self.size = paths, size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        picture = Image.open(self.paths[index])
        picture.draft("RGB", (self.size, self.size))  # A large JPEG is decoded at reduced scale.
        picture = ImageOps.exif_transpose(picture).convert("RGB")
        pixels = np.array(picture.resize((self.size, self.size), Image.Resampling.BILINEAR))
        return (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - MEAN) / STD


class Head(nn.Module):
    """Patch tokens to maps and logits."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(384, 512), nn.ReLU())
        self.mean, self.deviation, self.prior = torch.zeros(384), torch.ones(384), torch.zeros(1)
        self.maps = nn.Linear(512, classes)
        self.scale, self.offset = (nn.Parameter(torch.full([classes], at)) for at in (10.0, -3.0))

    def forward(self, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.hidden((tokens - self.mean) / self.deviation)
        kept = functional.dropout(torch.ones_like(hidden[:, :1]), 0.3, self.training)
        maps = self.maps(hidden * kept).float()
        pooled = (maps * self.scale + self.offset).logsumexp(1) - np.log(maps.shape[1])
        return maps, pooled + self.prior


def dinov2() -> nn.Module:
    """Frozen, so its weights are cast once: that is quicker than autocast."""
    dtype = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", dtype=dtype)
    return model.eval().to(memory_format=torch.channels_last)


def patch_tokens(paths: list[Path], size: int):
    trunk = dinov2()
    for images in torch.utils.data.DataLoader(Photos(paths, size), 8, num_workers=2):
        with torch.no_grad():
            yield trunk(images).last_hidden_state[:, 1:].float()


def predict(folder: str, size: int, classes: int, output: str) -> None:
    paths, head = sorted(Path(folder).iterdir()), Head(classes).eval()
    with torch.no_grad():
        scores = torch.cat([head(tokens)[1].sigmoid() for tokens in patch_tokens(paths, size)])
    with Path(output).open("w", newline="") as file:
        csv.writer(file).writerows(
            [path, *row] for path, row in zip(paths, scores.tolist(), strict=True)
        )


def recipe(voc: str, size: int, epochs: int) -> float:
    """Trains the head on a frozen DINOv2 small with both losses, and returns the test mAP."""
    from sklearn.metrics import average_precision_score

    root, grid = Path(voc), size // 14
    names = sorted(
        path.name.removesuffix("_train.txt") for path in root.glob("ImageSets/Main/*_train.txt")
    )

    def load(*splits: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        ids = [
            each
            for split in splits
            for each in (root / f"ImageSets/Main/{split}.txt").read_text().split()
        ]
        labels, masks = (
            torch.zeros(len(ids), len(names)),
            torch.zeros(len(ids), grid, grid, len(names)),
        )
        for row, name in enumerate(ids):
            xml = ElementTree.parse(root / f"Annotations/{name}.xml")
            sides = [float(xml.findtext(f"size/{side}")) for side in ("width", "height")] * 2
            for item in xml.findall("object"):
                label, easy = names.index(item.findtext("name")), item.findtext("difficult") != "1"
                labels[row, label] = 1 if easy or labels[row, label] == 1 else -1
                corners = [
                    float(item.findtext(f"bndbox/{at}")) for at in ("xmin", "ymin", "xmax", "ymax")
                ]
                left, top, right, bottom = (
                    grid * at / side for at, side in zip(corners, sides, strict=True)
                )
                cells = torch.arange(grid)
                rows = (bottom - cells).clamp(0, 1) - (top - cells).clamp(0, 1)
                masks[row, :, :, label] += rows[:, None] * (
                    (right - cells).clamp(0, 1) - (left - cells).clamp(0, 1)
                )
        paths = [root / f"JPEGImages/{name}.jpg" for name in ids]
        return (
            torch.cat([each.half() for each in patch_tokens(paths, size)]),
            labels,
            masks.flatten(1, 2),
        )

    tokens, labels, masks = load("train", "val")
    head = Head(len(names))
    head.deviation, head.mean = torch.std_mean(tokens[:256].float(), (0, 1))
    head.prior = (labels == 1).float().mean(0).logit() + 3
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    steps = epochs * -(-len(tokens) // 32)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(tokens)).split(32)):
        with autocast():
            maps, logits = head(tokens[rows].float())
        entropy = functional.binary_cross_entropy_with_logits(
            logits, labels[rows].clamp(0), reduction="none"
        )
        terms = (maps - masks[rows]).square().mean(1).sqrt() + 3 * entropy
        optimizer.zero_grad()
        (terms * (labels[rows] >= 0)).sum(1).mean().backward()
        optimizer.step()
        schedule.step()
    tokens, labels, _ = load("test")
    with torch.no_grad():
        scores = torch.cat([head.eval()(each.float())[1] for each in tokens.split(32)])
    pairs = zip(labels.T, scores.T, strict=True)
    return float(
        np.mean([average_precision_score(y[y >= 0], s[y >= 0]) for y, s in pairs if (y > 0).any()])
    )


def eager(size: int, classes: int, repeats: int, *batches: int) -> list[list[float]]:
    trunk, head = dinov2(), Head(classes).eval()

    def rate(batch: int) -> list[float]:
        images = torch.randn(batch, 3, size, size)
        with torch.inference_mode():
            return rates(
                lambda: head(trunk(images).last_hidden_state[:, 1:].float()), batch, repeats
            )

    return list(map(rate, batches))


def training_rates(model: nn.Module, size: int, batch: int, repeats: int) -> list[float]:
    model = model.to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, size, size).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        with autocast():
            outputs = model(images)
        optimizer.zero_grad()
        getattr(outputs, "pooler_output", outputs).float().square().mean().backward()
        optimizer.step()

    return rates(step, batch, repeats)


def vgg(size: int, stride: int, batch: int, classes: int, repeats: int) -> list[float]:
    layers, depth = [], 3
    for block, (width, count) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        dilation = 16 // stride if block == 5 else 1
        for _ in range(count):
            layers += [
                nn.Conv2d(depth, width, 3, padding=dilation, dilation=dilation),
                nn.ReLU(True),
            ]
            nn.init.kaiming_normal_(layers[-2].weight)
            depth = width
        layers.append(
            nn.MaxPool2d(2, ceil_mode=True) if 2**block <= stride else nn.MaxPool2d(3, 1, 1)
        )
    layers += [nn.Conv2d(512, 1024, 3, padding=96 // stride, dilation=96 // stride), nn.ReLU(True)]
    layers += [nn.Dropout2d(0.3), nn.Conv2d(1024, 1024, 1), nn.ReLU(True), nn.Dropout2d(0.3)]
    return training_rates(nn.Sequential(*layers, nn.Conv2d(1024, classes, 1)), size, batch, repeats)


def resnet101(repeats: int) -> list[float]:
    model = transformers.ResNetModel(transformers.ResNetConfig(depths=[3, 4, 23, 3]))
    return training_rates(model.train(), 448, 4, repeats)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (predict, recipe, eager, vgg, resnet101)}
    print(
        json.dumps(
            tasks[sys.argv[1]](*(int(word) if word.isdigit() else word for word in sys.argv[2:]))
        )
    )
