"""How often `compare` calls equally good models different, and how often it finds a real gain.

python benchmarks/compare_simulation.py [TRIALS]

Both models' logits are the truth plus noise, part of which they share. Near copies share their
labels and most of their noise.
"""

import sys

import numpy as np

from mlcls_tf.metrics import paired, paired_report
from mlcls_tf.metrics.calibration import sigmoid

# Photos, classes, the commonest class's share, copies of each photo, and the classes' separation.
CASES = [
    (20, 1, 0.3, 1, 1.5),
    (30, 3, 0.3, 1, 2.0),
    (100, 1, 0.1, 1, 1.0),
    (100, 8, 0.3, 1, 2.0),
    (100, 8, 0.3, 1, 4.0),
    (200, 40, 0.1, 1, 2.0),
    (300, 5, 0.3, 10, 2.0),
    (1000, 10, 0.2, 1, 2.5),
    (6000, 2, 0.05, 1, 1.0),
]


def simulate(random, photos, classes, share, copies, separation, gain=0.0):
    """The arguments of `paired.compare`. The new model separates the classes by `gain` more."""
    families = np.arange(photos) // copies
    shape = families.max() + 1, classes
    present = (random.random(shape) < share / np.sqrt(1 + np.arange(classes)))[families]
    shared = random.normal(size=shape)[families]

    def model(distance):
        own = 0.95 * random.normal(size=shape)[families] + 0.3 * random.normal(size=present.shape)
        logits = np.float32(distance * (present - 0.5) + (shared + own) / np.sqrt(2) - 0.5)
        return paired.Answers(logits, sigmoid(logits), logits > 0)

    return model(separation), model(separation + gain), present.astype(np.int8), families


def main(trials):
    print("photos classes copies | equal: called different, a class called so | +0.5: better")
    for case in CASES:
        random = np.random.default_rng(0)
        equal = [paired.compare(*simulate(random, *case)) for _ in range(trials)]
        gains = [paired.compare(*simulate(random, *case, 0.5)) for _ in range(trials // 5)]
        shares = (
            [paired_report.verdict(each) not in ("same", "too_few") for each in equal],
            [any(d.direction for c in each.classes.values() for d in c.values()) for each in equal],
            [paired_report.verdict(each) == "better" for each in gains],
        )
        print(case[0], case[1], case[3], "|", *(f"{np.mean(each):.1%}" for each in shares))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
