"""Each class's count, recall and precision, and the confusion between classes, as text."""

import string
from collections.abc import Mapping, Sequence

from keras_uda.common.records import Record
from keras_uda.common.roles import NONE_OF_THESE, UNKNOWN

_MAX_ROWS, _MAX_COLUMNS, _MISTAKES, _MAX_SITE_CLASSES = 40, 12, 5, 4
# A wider range than this says nothing that a user could act on.
_MAX_WIDTH = 0.4


def count_in_words(count: Record) -> str:
    """
    >>> count_in_words({"estimate": 1200, "low": 990, "high": 1400})
    '1,200 (990 to 1,400)'
    """
    if count["low"] is None or count["low"] == count["high"]:
        return f"{count['estimate']:,}"
    return f"{count['estimate']:,} ({count['low']:,} to {count['high']:,})"


def rate_in_words(rate: Record) -> str:
    if rate["estimate"] is None:
        return "not seen"
    return f"{rate['estimate']:.0%} ({rate['low']:.0%} to {rate['high']:.0%})"


def statuses_in_words(shares: Mapping[str, float]) -> str:
    return f"Answers: {', '.join(f'{share:.0%} {status}' for status, share in shares.items())}."


def class_lines(counts: Mapping[str, Record], rates: Mapping[str, Record] | None) -> list[str]:
    """A table. Of many classes it keeps the weakest, or without labels the largest."""
    names = list(counts)
    if len(names) > _MAX_ROWS:
        names.sort(key=lambda name: -counts[name]["estimate"])
        names.sort(key=lambda name: (rates[name]["recall"]["estimate"] or 0) if rates else 0)
    kinds = ["recall", "precision"] if rates else []
    rows = [["Images", *map(str.title, kinds), "Class"]]
    for name in names[:_MAX_ROWS]:
        measured = [rate_in_words(rates[name][kind]) for kind in kinds if rates]
        rows.append([count_in_words(counts[name]), *measured, name])
    return _table(rows, len(names) - _MAX_ROWS)


def site_lines(sites: Mapping[str, Record]) -> list[str]:
    """A table of each value's size and accuracy, and for few classes their counts."""
    if not sites:
        return []
    names = list(next(iter(sites.values()))["counts"])
    names = names if len(names) <= _MAX_SITE_CLASSES else []
    measured = ["Accuracy"] if any(own["accuracy"] for own in sites.values()) else []
    rows = [["Images", *measured, *names, "By"]]
    for site, own in list(sites.items())[:_MAX_ROWS]:
        accuracy = [rate_in_words(own["accuracy"] or {"estimate": None})] if measured else []
        counts = (count_in_words(own["counts"][name]) for name in names)
        rows.append([f"{own['images']:,}", *accuracy, *counts, site or "(empty)"])
    return _table(rows, len(sites) - _MAX_ROWS)


def can_be_told(estimate: Record) -> bool:
    return bool(estimate["basis"] == "labels" or estimate["high"] - estimate["low"] <= _MAX_WIDTH)


def weak_classes(results: Record) -> list[tuple[str, str]] | None:
    """Those below the goal, the weakest first, each with what is known of it. `None` while nothing
    can be told of the accuracy.

    A class that nothing speaks for is the weakest of all.
    """
    if not (results["estimate"] and (results["measured"] or can_be_told(results["estimate"]))):
        return None
    rates, weak = (results["measured"] or {}).get("classes"), []
    for number, name in enumerate(results["class_names"]):
        if not results["predicted_shares"][number]:
            weak.append((-1.0, name, "never predicted"))
        elif rates and not rates[name]["recall"]["images"]:
            weak.append((0.0, name, "no check image shows it"))
        elif rates:
            recall = rates[name]["recall"]
            words = f"{rate_in_words(recall)} of its images are found"
            weak.append((recall["estimate"], name, words))
        elif (confidence := results["class_confidences"][number]) is not None:
            weak.append((confidence, name, f"about {confidence:.0%} of these answers are right"))
    wanted = results["settings"].get("goal", results["settings"]["sure_accuracy"])
    return [(name, words) for value, name, words in sorted(weak) if value < wanted]


def commonest_mistakes(confusion: Sequence[Sequence[int]]) -> list[tuple[int, int, int]]:
    """The true class, the predicted one and the count of each kind of mistake, commonest first."""
    cells = ((row, *cell) for row, counts in enumerate(confusion) for cell in enumerate(counts))
    mistakes = [(row, column, count) for row, column, count in cells if count and row != column]
    return sorted(mistakes, key=lambda mistake: -mistake[2])


def confusion_lines(confusion: Sequence[Sequence[int]], names: Sequence[str]) -> list[str]:
    """The table, or for many classes the commonest mistakes. The last row and column are those of
    no class.
    """
    true, answers = [*names, NONE_OF_THESE], [*names, UNKNOWN]
    if len(names) > _MAX_COLUMNS:
        mistakes = commonest_mistakes(confusion)[:_MISTAKES]
        words = (f"{true[row]} as {answers[column]} ({count})" for row, column, count in mistakes)
        return [f"The commonest mistakes: {', '.join(words)}."] if mistakes else []
    size = len(names) + any(confusion[-1])
    keys = string.ascii_uppercase[:size]  # Classes are often named by numbers.
    header = [*(f"as {key}" for key in keys), "True class"]
    rows = [[*map(str, confusion[row][:size]), f"{keys[row]}: {true[row]}"] for row in range(size)]
    return _table([header, *rows])


def threshold_lines(thresholds: Mapping[str, Record]) -> list[str]:
    lines = []
    for name, threshold in thresholds.items():
        aim = f" for a recall of {threshold['recall']:.0%}" if threshold["recall"] else ""
        cost = f"about {threshold['expected_false_alarms']:.0%} of the other images, by estimate"
        if (measured := threshold["false_alarms"]) and measured["estimate"] is not None:
            cost = f"{rate_in_words(measured)} of the other images"
        lines.append(
            f"The threshold of {name}{aim} gives that class to {threshold['share']:.1%} of the "
            f"target. False alarms: {cost}."
        )
    return lines


def _table(rows: Sequence[Sequence[str]], left_out: int = 0) -> list[str]:
    """The last column is a name, which may be of any width on a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    return [*lines, f"  and {left_out} more"] if left_out > 0 else lines
