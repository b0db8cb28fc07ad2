"""Did adaptation help, and which model is best? Only the verdict may hear target labels.

docs/judging.md states the rules, and docs/results.md how well they work.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_uda.common.roles import BASELINE
from keras_uda.evaluation.reliability.advice import CHECK, NEEDS_LABELS, READY, Advice
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix

DECIDING_VALIDATOR, HARMED = "ami", "harmed"
# A change of the deciding validator below this is within its noise.
MARGIN = 0.01
_INFORMATION_MARGIN = 0.05
_MIN_CLASS_SHARE = 0.5
_MIN_UNCHANGED, _MAX_UNCHANGED = 0.4, 0.98
_MIN_CONFIDENCE_RATIO = 0.5
_MAX_SOURCE_LOSS = 0.1
_OVERWEIGHT = "an adaptation loss outweighs the labels. Lower its weight."
_UNDERTRAINED = "training has not fitted the labels. Raise `min_steps`, or lower `backbone_rate`."
_ONLY_LABELS = "Only labels can tell whether adaptation helped."
# Without a random sample of labels, and with one.
_ADVICE = {
    READY: ("", "Ready to use."),
    CHECK: ("Check it before you rely on it.", "Check it further before you rely on it."),
    NEEDS_LABELS: (
        "Nothing shows that it is good enough: it needs labels.",
        "Not good enough: it needs labels to learn from.",
    ),
}

UNCLEAR = {"outcome": "unclear", "headline": "By the labels, adaptation made no clear difference."}
NOT_COMPARED: dict[str, Any] = {
    "outcome": "not compared",
    "headline": "This model was not compared with another.",
    "is_control": False,
    "evidence": [],
    "warnings": [],
}


class Signals(NamedTuple):
    """What the verdict reads of one model. No target label has a part in it.

    The source's arrays are empty where there is none.
    `is_solved` says that it has no loss, and `is_taught` that it has learnt target labels.
    `is_unshifted` says that no shift was measured, so that few classes are no sign of failure.
    `on_frozen_features` is the deciding validator on features that adaptation has not shaped. A
    backbone that has trained has clusters wherever its pseudo-labels were.
    """

    scores: Mapping[str, float]
    target_probabilities: np.ndarray
    source_probabilities: np.ndarray
    source_labels: np.ndarray
    history: Mapping[str, Sequence[float]]
    is_solved: bool = False
    is_taught: bool = False
    is_unshifted: bool = False
    on_frozen_features: float | None = None


def choose(
    scores: Mapping[str, Mapping[str, float]],
    fallback: str = BASELINE,
    baseline_lacks_labels: bool = False,
) -> tuple[str, str]:
    """The method to deliver, by each one's validators, and the reason in words.

    Labels outrank clusters, so a baseline that has not learnt the given ones is the last resort.
    """
    values = {method: own[DECIDING_VALIDATOR] for method, own in scores.items()}
    shown = ", ".join(f"{method} {value:.3f}" for method, value in values.items())
    measure = f"agreement between predictions and the target's clusters (AMI: {shown})"
    if baseline_lacks_labels and len(values) > 1:
        del values[BASELINE]
        measure += ", among those that have learnt the labels"
    best = max(values, key=values.__getitem__)
    if fallback in values and values[best] - values[fallback] < MARGIN:
        return fallback, f"No method clearly beats {fallback} in {measure}."
    return best, f"{best} has the highest {measure}."


def judge(before: Signals | None, after: Signals, has_won: bool = False) -> dict[str, Any]:
    """The verdict on `after`, against the source-only model `before` if there is one.

    `has_won` says that `after` is the source-only model, and was chosen over adapted ones.
    """
    warnings = [*_collapse(after), *_unfamiliar(before or after), *_overweight(after)]
    if before is None:
        outcome, headline = "not compared", "This model was not compared with another."
        if has_won:
            outcome, headline = "unclear", "No adaptation clearly helped, so none is delivered."
        evidence = []
    else:
        warnings += _against(before, after)
        old, new = (side.scores[DECIDING_VALIDATOR] for side in (before, after))
        evidence = [
            f"Agreement between predictions and the target's own clusters (AMI) went from "
            f"{old:.3f} without adaptation to {new:.3f} with it.",
            f"{1 - _unchanged(before, after):.0%} of the target's predictions changed.",
        ]
        gains = [new - old]
        if before.on_frozen_features is not None and after.on_frozen_features is not None:
            gains.append(after.on_frozen_features - before.on_frozen_features)
            evidence.append(
                f"With the clusters of a backbone that has not adapted, it went from "
                f"{before.on_frozen_features:.3f} to {after.on_frozen_features:.3f}."
            )
        outcome, headline = _outcome(gains, _unchanged(before, after), _is_narrow(after))
        # Labels outrank clusters, and a solved model that leaves them is no worse on average.
        if outcome == HARMED and (after.is_taught or after.is_solved):
            outcome, headline = "unclear", _ONLY_LABELS
    if warnings and outcome != HARMED:
        outcome, headline = "doubtful", "Do not trust this model before you have checked it."
    found = {"outcome": outcome, "headline": headline, "is_control": False}
    return {**found, "evidence": evidence, "warnings": warnings}


def _outcome(gains: Sequence[float], unchanged: float, is_narrow: bool) -> tuple[str, str]:
    if is_narrow:  # K-means cuts its large class up, and rewards doing the same.
        return "unclear", "The answers cover few classes, so only labels can tell which is better."
    # Clusters of trained features move by more than the margin with the seed alone.
    if len(gains) == 1 or unchanged <= _MAX_UNCHANGED:
        if min(gains) >= MARGIN:
            return "helped", "Adaptation probably helped."
        if max(gains) <= -MARGIN:
            return HARMED, "Adaptation probably did harm."
        if max(map(abs, gains)) >= MARGIN:
            return "unclear", _ONLY_LABELS
    return "unclear", "Adaptation made no clear difference."


def by_labels(
    verdict: Mapping[str, Any], truth: np.ndarray, old: np.ndarray, new: np.ndarray, metric: str
) -> dict[str, Any]:
    """The verdict with the outcome that labelled images show, by a sign test on those that changed.

    `metric` may weigh the classes otherwise than a count does, and must move the same way.
    """
    from scipy.stats import binomtest

    was_right, is_right = old == truth, new == truth
    corrected, broken = int(np.sum(is_right & ~was_right)), int(np.sum(was_right & ~is_right))
    outcome, headline = UNCLEAR.values()
    if corrected != broken and binomtest(corrected, corrected + broken).pvalue <= 0.05:
        k = max(truth.max(), old.max(), new.max()) + 1
        before, after = (
            accuracies(confusion_matrix(truth, each, k))[metric] for each in (old, new)
        )
        if corrected > broken and after > before:
            outcome, headline = "helped", "Adaptation helped."
        elif corrected < broken and after < before:
            outcome, headline = HARMED, "Adaptation did harm."
    counts = f"Adaptation corrected {corrected} of {len(truth)} labelled images and broke {broken}."
    return {**verdict, "outcome": outcome, "headline": headline, "evidence": [counts]}


def with_control_delivered(deciding: Mapping[str, Any], shown: Mapping[str, Any]) -> dict[str, Any]:
    """The warnings were about the model that is no longer delivered.

    Args:
        deciding, shown: the verdict without the target's own labels, and with any.
    """
    return {
        **deciding,
        "headline": f"{deciding['headline'][:-1]}, so the model without it is delivered.",
        "is_control": True,
        "evidence": list(dict.fromkeys([*deciding["evidence"], *shown["evidence"]])),
        "warnings": [],
    }


def advised(verdict: Mapping[str, Any], advice: Advice, is_measured: bool) -> dict[str, Any]:
    """The verdict, led by the advice: to have helped is not to be good enough."""
    headline, outcome = _ADVICE[advice.level][is_measured], verdict["outcome"]
    if outcome == "doubtful":
        headline = headline if is_measured else f"{headline} There are signs of failure."
    elif outcome != "not compared":
        headline = f"{headline} {verdict['headline']}"
    is_cleared = advice.level == READY  # The warnings are guesses, and labels are not.
    return {
        **verdict,
        "advice": advice.level,
        "labels_needed": advice.labels_needed,
        "outcome": "not compared" if is_cleared and outcome == "doubtful" else outcome,
        "headline": headline,
        "warnings": [] if is_cleared else verdict["warnings"],
    }


def class_shares(classes: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(classes, minlength=count) / len(classes)


def _effective_classes(model: Signals) -> tuple[float, float]:
    """The perplexity of the predicted classes, and that of the source's."""
    from scipy.stats import entropy

    count = model.target_probabilities.shape[1]
    labels = model.source_labels if len(model.source_labels) else np.arange(count)
    predicted, source = (
        float(np.exp(entropy(np.bincount(classes))))
        for classes in (model.target_probabilities.argmax(axis=1), labels)
    )
    return predicted, source


def _is_narrow(model: Signals) -> bool:
    predicted, source = _effective_classes(model)
    possible = min(source, len(model.target_probabilities))
    return predicted - 1 < _MIN_CLASS_SHARE * (possible - 1)


def _collapse(model: Signals) -> list[str]:
    if model.is_unshifted or not _is_narrow(model):
        return []
    predicted, source = _effective_classes(model)
    return [
        f"The predictions collapse onto few classes: in effect {predicted:.1f}, where the source "
        f"has {source:.1f}. Unless the target really is that narrow, the model has failed."
    ]


def _unfamiliar(model: Signals) -> list[str]:
    if not len(model.source_labels):
        return []
    chance = 1 / model.target_probabilities.shape[1]
    source, target = (
        float(each.max(axis=1).mean())
        for each in (model.source_probabilities, model.target_probabilities)
    )
    if target - chance >= _MIN_CONFIDENCE_RATIO * (source - chance):
        return []
    return [
        f"The target looks unlike the source: confidence is {target:.0%} there, against "
        f"{source:.0%} on the source. Check that it shows the same classes."
    ]


def _terms(model: Signals) -> list[Sequence[float]]:
    return [values for name, values in model.history.items() if name not in ("loss", "certain")]


def _overweight(model: Signals) -> list[str]:
    """Such a run can sharpen wrong clusters, which every validator takes for a gain."""
    terms = _terms(model)
    if model.is_solved or not terms:
        return []
    added = float(np.max(model.history["loss"] - np.sum(terms, axis=0)))
    guessing = np.log(model.target_probabilities.shape[1])
    if added <= guessing:
        return []
    return [
        f"A loss term outweighs the labels: its weight adds {added:.1f} to the loss, where "
        f"guessing every source label costs {guessing:.1f}. Lower that weight."
    ]


def _against(before: Signals, after: Signals) -> list[str]:
    warnings = []
    if (unchanged := _unchanged(before, after)) < _MIN_UNCHANGED and not after.is_taught:
        warnings.append(
            f"Only {unchanged:.0%} of the predictions survive adaptation. Its clusters may have "
            "taken the wrong names, or the target may not show the source's classes."
        )
    old, new = (
        float(np.mean(side.source_probabilities.argmax(axis=1) == side.source_labels))
        if len(side.source_labels)
        else 0.0
        for side in (before, after)
    )
    if old - new > _MAX_SOURCE_LOSS and not after.is_solved:
        warnings.append(
            f"Accuracy on the source fell from {old:.0%} to {new:.0%}: "
            + (_OVERWEIGHT if len(_terms(after)) > 1 else _UNDERTRAINED)
        )
    agreement, information = (after.scores[n] - before.scores[n] for n in ("ami", "information"))
    is_clear = abs(agreement) >= MARGIN and abs(information) >= _INFORMATION_MARGIN
    if is_clear and agreement * information < 0 and not _is_narrow(after):
        warnings.append(
            f"The validators disagree: cluster agreement changed by {agreement:+.3f}, and "
            f"information maximisation by {information:+.2f}."
        )
    return warnings


def _unchanged(before: Signals, after: Signals) -> float:
    old, new = (side.target_probabilities.argmax(axis=1) for side in (before, after))
    return float(np.mean(old == new))
