"""The description from which a head is built, and built again from a model folder."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """Everything about a head but its weights.

    Attributes:
        classes: How many there are.
        map_size: Average a grid of tokens down to this many cells a side; 0 keeps the grid.
        context: The neck also reads the image's summary token at every cell.
        dropout: The share of the neck's channels that training drops.
        exclusive: The classes share a softmax (Eq. 8), where otherwise each has a sigmoid.
        annotator_width: The width of the LSTM and its embeddings; 0 for no annotator.
        max_labels: The longest list of labels that the annotator gives.
        texts: How many texts the image is compared with, in a model that keeps its class names.
    """

    classes: int
    map_size: int = 0
    context: bool = False
    dropout: float = 0.0
    exclusive: bool = False
    annotator_width: int = 0
    max_labels: int = 0
    texts: int = 0
