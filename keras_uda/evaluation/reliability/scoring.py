"""Accuracy, where labels exist."""

from typing import Any

import numpy as np


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true class (rows) and predicted class. Rows labelled -1 are left out."""
    known = labels >= 0
    pairs = labels[known] * classes + predicted[known]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def accuracies(confusion: np.ndarray) -> dict[str, Any]:
    """Overall, for each class (`None` without rows), and the mean over the classes with rows."""
    rows, right = confusion.sum(axis=1), confusion.diagonal()
    by_class = [
        float(hits / count) if count else None for hits, count in zip(right, rows, strict=True)
    ]
    return {
        "accuracy": float(right.sum() / rows.sum()),
        "mean_class_accuracy": float(np.mean([each for each in by_class if each is not None])),
        "class_accuracies": by_class,
        "class_rows": rows.tolist(),
    }


def open_set_scores(
    labels: np.ndarray, is_unknown: np.ndarray, predicted: np.ndarray, is_marked: np.ndarray
) -> dict[str, float]:
    """The H-score: the harmonic mean of the known classes' mean recall, where a mark is a mistake,
    and the share of the unknown images that are marked. Other rows labelled -1 are left out.
    """
    is_right = (predicted == labels) & ~is_marked
    recalls = [is_right[labels == label].mean() for label in np.unique(labels[labels >= 0])]
    known, unknown = float(np.mean(recalls or 0)), float(is_marked[is_unknown].mean())
    h_score = 2 * known * unknown / max(known + unknown, 1e-12)
    return {"h_score": h_score, "known_recall": known, "unknown_recall": unknown}


def labelled_accuracy(guessed: np.ndarray, labels: np.ndarray) -> float | None:
    """On the rows where both are a class."""
    both = (guessed >= 0) & (labels >= 0)
    return float(np.mean(guessed[both] == labels[both])) if both.any() else None
