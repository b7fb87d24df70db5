"""The description from which a network is built, and built again from a model folder."""

import dataclasses
from typing import Any

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything but the weights.

    Attributes:
        trunk: `dilated_vgg16`, `light_cnn`, `dinov2` or `keras_hub`.
        image_size: The side of the square images that train it, in pixels.
        classes: How many there are.
        output_stride: Pixels to a cell of the map, for the two trunks that have the choice.
        preset: What a preset's trunk needs in order to be built without the preset.
        map_size: Average a preset's features to this many cells a side; 0 keeps its grid.
        context: A preset's neck also reads the image's summary at every cell.
        dropout: The share of the neck's channels that training drops.
        exclusive: The classes share a softmax (Eq. 8), where otherwise each has a sigmoid.
        annotator_width: The width of the LSTM and its embeddings; 0 for no annotator.
        max_labels: The longest label set that the annotator gives.
        trunk_name: The value of --trunk.
        second_size: Scores are the mean with those of a second view of this side; 0 for none.
        second_mirrored: Whether that view is mirrored.
    """

    trunk: str
    image_size: int
    classes: int
    output_stride: int = 16
    preset: dict[str, Any] = dataclasses.field(default_factory=dict)
    map_size: int = 0
    context: bool = False
    dropout: float = 0.0
    exclusive: bool = False
    annotator_width: int = 0
    max_labels: int = 0
    trunk_name: str = ""
    second_size: int = 0
    second_mirrored: bool = False

    @property
    def input_size(self) -> int:
        """The side of the images that are scored, from which each view is made."""
        return self.second_size or self.image_size
