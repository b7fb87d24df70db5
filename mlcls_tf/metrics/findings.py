"""What an evaluation found, in plain sentences that the console and the report share.

Each function takes the content of metrics.json, and gives "" if it has nothing to say.
"""

from typing import Any

from mlcls_tf.metrics.support import LEAST_IMAGES
from mlcls_tf.metrics.wording import counted, listed, percent

Metrics = dict[str, Any]

# By the share of the way from guessing to a perfect mAP that the model has come.
_GRADES = {0.9: "very good", 0.75: "good", 0.5: "fair", 0.15: "weak"}
_ROUGH = 0.15  # An interval of mAP wider than this makes the figure a rough estimate.
_WEAK_AP = 0.9


def findings(metrics: Metrics) -> list[str]:
    """How good the model is, what the figures cannot tell, what is weak and what to do next."""
    if metrics["headline"]:
        parts = [_quality, _tags, _pointing, _without_shared, _few_images, _left_out, _weakest]
    else:
        parts = [_no_figures, _tags_given, _archive]
    lines = [part(metrics) for part in parts] + [metrics["caveat"], _next_step(metrics)]
    return [line for line in lines if line]


def _quality(metrics: Metrics) -> str:
    figures = metrics["headline"]
    guessed = figures["map_by_guessing"]
    score = f"{_map(figures)}, where 100 is perfect and guessing gets {percent(guessed)}."
    if metrics["role"] == "training":
        return f"These are training images, so they do not tell how good the model is: {score}"
    if metrics["shared_images"]:
        return f"With every image counted: {score}"
    return f"{_grade(figures)}: {score}"


def _map(figures: Metrics) -> str:
    low, high = map(percent, figures["intervals"]["map"])
    return f"mAP {percent(figures['map'])} (95% interval {low} to {high})"


def _grade(figures: Metrics) -> str:
    """Gives two grades where the interval is wide, so that luck alone earns no praise."""
    guessed = figures["map_by_guessing"]

    def word(value: float) -> str:
        gain = (value - guessed) / (1 - guessed)
        return next((w for least, w in _GRADES.items() if gain >= least), "close to guessing")

    worst, best = map(word, figures["intervals"]["map"])
    if _is_rough(figures) and worst != best:
        return f"The model is somewhere between {worst} and {best}"
    return f"The model is {word(figures['map'])}"


def _is_rough(figures: Metrics) -> bool:
    low, high = figures["intervals"]["map"]
    return high - low > _ROUGH


def _tags(metrics: Metrics) -> str:
    figures = metrics["headline"]
    return (
        f"For the average class, {figures['macro_precision']:.0%} of the tags that it gives are "
        f"right, and it finds {figures['macro_recall']:.0%} of those that it should "
        f"(macro F1 {percent(figures['macro_f1'])})."
    )


def _pointing(metrics: Metrics) -> str:
    if "pointing_game" not in metrics:
        return ""
    return f"Its maps peak on the object {metrics['pointing_game']:.0%} of the time."


def _without_shared(metrics: Metrics) -> str:
    if not metrics["shared_images"]:
        return ""
    cause = (
        f"Copies, near copies or group mates of training images make up "
        f"{metrics['shared_images']:,} of the {metrics['images']:,}, which can flatter the figures."
    )
    rest = metrics["without_shared"]
    if not (figures := rest["headline"]):
        return f"{cause} Too few others are left to judge the model. Score it on new images."
    fewer = figures["classes"] != metrics["headline"]["classes"]
    return (
        f"{cause} {_grade(figures)} on the other {rest['images']:,}: {_map(figures)} and macro F1 "
        f"{percent(figures['macro_f1'])}"
        + (f", over {counted(figures['classes'], 'class')}." if fewer else ".")
    )


def _few_images(metrics: Metrics) -> str:
    sentences = []
    if metrics["distinct_images"] < metrics["images"]:
        sentences.append(
            "Some images are near copies of each other, so the interval is that of "
            f"{counted(metrics['distinct_images'], 'distinct image')}."
        )
    if _is_rough(metrics["headline"]):
        sentences.append("The estimate is rough. More labelled images would narrow it.")
    return " ".join(sentences)


def _left_out(metrics: Metrics) -> str:
    """Names the classes outside the headline, by cause."""
    causes: dict[str, list[str]] = {}
    for name, row in metrics["per_class"].items():
        if row["in_headline"]:
            continue
        if not row["positives"]:
            cause = "on no image here" if row["negatives"] else "not labelled here"
        elif not row["negatives"]:
            cause = "no image here is known to lack them"
        else:
            cause = f"fewer than {LEAST_IMAGES} distinct images with them, or without them"
        causes.setdefault(cause, []).append(name)
    if not causes:
        return ""
    groups = "; ".join(f"{listed(names)} ({cause})" for cause, names in causes.items())
    return f"These images cannot judge some classes, which the figures leave out: {groups}."


def _weak_classes(metrics: Metrics) -> dict[str, float]:
    """The AP of the five weakest, the lowest first."""
    rows = metrics["per_class"].items()
    weak = {name: row["ap"] for name, row in rows if row["in_headline"] and row["ap"] < _WEAK_AP}
    return dict(sorted(weak.items(), key=lambda pair: pair[1])[:5])


def _weakest(metrics: Metrics) -> str:
    weak = [f"{name} {percent(ap)}" for name, ap in _weak_classes(metrics).items()]
    if not weak or metrics["classes"] == 1:
        return ""
    return f"Weakest classes, by average precision: {listed(weak)}."


def _no_figures(metrics: Metrics) -> str:
    rows = metrics["per_class"].values()
    if not metrics["labelled"]:
        return "These images have no labels, so how often the model is right is not known."
    if not any(row["positives"] for row in rows):
        cause = "no class is present in them"
    elif all(
        row["positives"] >= LEAST_IMAGES and not row["negatives"]
        for row in rows
        if row["positives"]
    ):
        names = listed(name for name, row in metrics["per_class"].items() if row["positives"])
        cause = f"none is known to lack {names}, so a model that tags everything would look perfect"
    else:
        cause = "no class has enough images both with it and without it"
        if metrics["distinct_images"] < metrics["images"]:
            cause += ", once near copies count as one"
    return f"These images cannot tell how good the model is: {cause}."


def _tags_given(metrics: Metrics) -> str:
    given = {name: row["tagged"] for name, row in metrics["per_class"].items()}
    used = sorted(filter(given.get, given), key=lambda name: -given[name])
    if not used:
        return "The model gives none of them a tag."
    counts = listed(f"{name} ({given[name]:,})" for name in used)
    unused = listed(name for name, images in given.items() if not images)
    return f"The model's tags, with the number of images: {counts}." + (
        f" Given to no image: {unused}." if unused else ""
    )


def _archive(metrics: Metrics) -> str:
    if "archive" not in metrics:
        return ""
    return f"{metrics['archive']} holds these scores as the VOC2012 evaluation server takes them."


def _next_step(metrics: Metrics) -> str:
    if not metrics["labelled"]:
        return (
            "Next: look at each class's surest and least sure images in the report. To measure "
            "the model, label some images and evaluate it on them."
        )
    if not metrics["headline"]:
        return (
            f"Next: label more images. Judging a class takes at least {LEAST_IMAGES} with it and "
            f"{LEAST_IMAGES} without it, and 20 of each give a useful figure."
        )
    if metrics["role"] == "training":
        return "Next: evaluate the model on images that it did not train on."
    steps = []
    if metrics["doubts"]:
        steps.append("check the labels at the top of doubts.csv (the report has their pictures)")
    wanted = list(_weak_classes(metrics))[:3] + [
        name
        for name, row in metrics["per_class"].items()
        if not row["in_headline"] and 0 < row["positives"] < LEAST_IMAGES
    ]
    if wanted:
        steps.append(f"add training images of {listed(wanted, 5)}")
    if steps:
        return f"Next: {' and '.join(steps)}, then train again."
    return "Next: tag new images with the predict command."
