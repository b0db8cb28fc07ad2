"""A run's findings in a few lines."""

from typing import Any

from keras_uda.common.records import Record, has_model
from keras_uda.evaluation.reliability.advice import CHECK, NEEDS_LABELS, READY
from keras_uda.run.reporting import classes
from keras_uda.run.reporting.classes import can_be_told

_WEAK_CLASSES_SHOWN = 3
_STATE = {
    READY: "The model is ready to use.",
    CHECK: "The model may be good enough, but labels have yet to show that.",
    NEEDS_LABELS: "The model is not ready, and needs labels to learn from.",
}


class Verdict(dict[str, Any]):
    """`advice`, `outcome`, `headline`, `evidence`, `warnings` and `next_step`, as keys or
    attributes.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def lines(self) -> list[str]:
        remarks = [*self["evidence"], *(f"Warning: {each}" for each in self["warnings"])]
        return [self["headline"], *(f"  {remark}" for remark in remarks)]

    def __str__(self) -> str:
        wants_labels = self.get("asks") and self["advice"] != READY
        how = " In Python, call result.labelling()." if wants_labels else ""
        return "\n".join([*self.lines, self.next_step + how])


def summary(record: Record) -> list[str]:
    verdict, lines = Verdict(record["verdict"]), list(record["reasons"])
    if choice := record["choice"]:
        lines.append(f"Delivering {choice['method']}. {choice['reason']}")
    is_scored, checks = record["target_accuracy"] is not None, record["given"]["check"]
    if is_scored:
        name = "accuracy" if record["metric"] == "accuracy" else "accuracy (mean over classes)"
        against = ""
        if rejected := record["rejected"]:
            against = f" With adaptation: {rejected['target_accuracy']:.1%}."
        elif baseline := record["baseline"]:
            against = f" Without adaptation: {baseline['target_accuracy']:.1%}."
        if names := record["names"]:
            against += f" By the class names alone: {names['target_accuracy']:.1%}."
        lines.append(
            f"Target {name}: {record['target_accuracy']:.1%} of {record['scored_rows']} "
            f"images.{against}"
        )
    elif record["estimate"] is None and has_model(record):
        lines.append("The target has no labels, so there is no accuracy to report.")
    estimate, measured = record["estimate"], record["measured"] or {}
    # A target's own labels would give the line above again.
    if estimate and (estimate["images"] != record["scored_rows"] or not is_scored or checks):
        told = f"about {estimate['accuracy']:.0%}" if can_be_told(estimate) else "cannot be told"
        lines.append(f"Accuracy: {told}. {range_in_words(estimate)}{_left_out(record)}")
    if record["statuses"]:
        open_set = measured.get("open_set")
        h_score = f" H-score: {open_set['h_score']:.1%}." if open_set else ""
        lines.append(classes.statuses_in_words(record["statuses"]) + h_score)
    if record["counts"]:
        lines += classes.class_lines(record["counts"], measured.get("classes"))
    lines += classes.site_lines(record["by"] or {})
    if measured.get("confusion"):
        lines += classes.confusion_lines(measured["confusion"], record["class_names"])
    return [*lines, *classes.threshold_lines(record["thresholds"]), *verdict.lines]


def conclusion(record: Record) -> list[str]:
    """How good the model is, and which of its classes are weak."""
    if not has_model(record):
        return ["There is no model yet, since fewer than two classes are known."]
    if not (estimate := record["estimate"]):
        return [record["verdict"]["headline"]]
    span = f"{estimate['low']:.0%} to {estimate['high']:.0%}"
    if estimate["basis"] == "labels":
        accuracy = f"Its accuracy is {estimate['accuracy']:.0%} (95% interval: {span})."
    elif can_be_told(estimate):
        accuracy = f"Its accuracy is probably {span}.{_left_out(record)}"
    else:
        accuracy = "Its accuracy cannot be told without them."
    lines = [f"{_STATE[record['verdict']['advice']]} {accuracy}"]
    if (weak := classes.weak_classes(record)) is None:
        return [*lines, "Weak classes: not known yet."]
    shown = [f"{name}: {words}" for name, words in weak[:_WEAK_CLASSES_SHOWN]]
    if len(weak) > len(shown):
        shown.append(f"and {len(weak) - len(shown)} more")
    return [*lines, f"Weak classes: {'; '.join(shown) or 'none found so far'}."]


def _left_out(record: Record) -> str:
    share = (record["statuses"] or {}).get("unknown", 0)
    if record["estimate"]["basis"] == "labels" or share < 0.01:
        return ""
    return f" That leaves out the {share:.0%} of the images that are marked unknown."


def range_in_words(estimate: Record) -> str:
    span = f"{estimate['low']:.0%} to {estimate['high']:.0%}"
    if estimate["basis"] == "labels":
        return f"The 95% interval is {span}, by {estimate['images']} labelled images."
    if can_be_told(estimate):
        return f"Probably {span}. No random sample of labels has measured it."
    return f"It may be anywhere from {span}. No random sample of labels has measured it."
