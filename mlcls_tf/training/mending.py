"""Finds the missing tags among a plan's training and validation images."""

import dataclasses

import numpy as np

from mlcls_tf.data.splits import Plan
from mlcls_tf.metrics.missing_labels import Finding, diagnose


@dataclasses.dataclass(frozen=True, eq=False)
class Missing:
    """It is true if any tags are missing.

    Attributes:
        findings: Each with its rows. Training images and a separate set of validation images are
            judged apart, because they may have been tagged with different care.
        chances: float32 [N, C] over the plan's examples, NaN where the label stands.
    """

    findings: list[tuple[np.ndarray, Finding]]
    chances: np.ndarray

    def __bool__(self) -> bool:
        return any(finding for _, finding in self.findings)

    def of(self, rows: np.ndarray) -> np.ndarray | None:
        """The chances of some rows, or None if all their labels stand."""
        return None if np.isnan(self.chances[rows]).all() else self.chances[rows]

    def describe(self, states: np.ndarray, classes: tuple[str, ...]) -> str:
        """What was found in the training images or, failing that, in the validation images."""
        found = [each for each in self.findings if each[1]] or self.findings
        if not found:
            return ""
        rows, finding = found[0]
        return finding.describe(states[rows], self.of(rows), classes)

    def rescored(self, plan: Plan, head: np.ndarray | None, names: np.ndarray | None) -> "Missing":
        """The same findings, with the chances that other logits give; see `find_missing`."""
        chances = np.full(plan.examples.states.shape, np.nan, np.float32)
        for rows, finding in self.findings:
            found = finding.chances(plan.examples.states[rows], *_evidence(rows, head, names))
            chances[rows] = np.nan if found is None else found
        return Missing(self.findings, chances)


def find_missing(
    mode: str, plan: Plan, head: np.ndarray | None, names: np.ndarray | None
) -> Missing:
    """Judges the plan's labels.

    Args:
        mode: The value of --missing_labels.
        plan: Its examples have the labels as given.
        head: [N, C] over the plan's examples: held-out logits, and NaN in the other rows.
        names: Likewise, the names' logits.
    """
    findings = []
    for rows in [plan.validation] if plan.folds else [plan.train, plan.validation]:
        evidence = _evidence(rows, head, names)
        if len(rows) and any(each is not None for each in evidence):
            findings.append((rows, diagnose(mode, plan.examples.states[rows], *evidence)))
    return Missing(findings, np.zeros(0)).rescored(plan, head, names)


def _evidence(
    rows: np.ndarray, head: np.ndarray | None, names: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    def known(logits: np.ndarray | None) -> np.ndarray | None:
        return None if logits is None or np.isnan(logits[rows]).any() else logits[rows]

    return known(head), known(names)
