"""The user's choice of how scores become labels."""

import dataclasses

from tfrecords_tools.base.cli import flag

_GROUP = "Which scores become labels (default: the thresholds with the best validation F1)"


@dataclasses.dataclass(frozen=True)
class OperatingPoint:
    """At most one is set. With none, the thresholds that maximise validation F1 apply."""

    threshold: float | None = flag(None, "One threshold for every class's score.", group=_GROUP)
    top_k: int | None = flag(None, "This many labels for every image.", group=_GROUP)
    min_precision: float | None = flag(
        None,
        "For each class, the most recall at this precision on the validation data.",
        group=_GROUP,
    )

    def given(self) -> dict[str, float]:
        """Those that are set, by name."""
        names = (field.name for field in dataclasses.fields(OperatingPoint))
        return {name: value for name in names if (value := getattr(self, name)) is not None}
