"""A run's findings in a few lines."""

import re
import shlex
from pathlib import Path
from typing import Any

from keras_uda import migrations
from keras_uda.records import BASELINE_MODEL, TO_LABEL, Record, has_model

_LABEL = "Label the images in label.html, or in to_label.csv, and run again with that file"
_NEXT = {
    "ready": "Use the model, and have a person look at the answers that are not marked sure.",
    "check": f"{_LABEL}: that measures the accuracy, and may raise it.",
    "needs_labels": f"{_LABEL}: a few labels often gain a lot.",
    "helped": "Use the model. A hundred labelled target images would tell how accurate it is.",
    "harmed": "Use the baseline, which is the model without adaptation.",
}
_SCORE = "Label a hundred target images, and score the model on them before you rely on it."


class Verdict(dict[str, Any]):
    """`advice`, `outcome`, `headline`, `evidence` and `warnings`, as keys or attributes, and
    `next_step`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def next_step(self) -> str:
        step = _NEXT.get(_deciding(self), _SCORE)
        return _SCORE if step.startswith(_LABEL) and not self["asks"] else step

    @property
    def lines(self) -> list[str]:
        remarks = [*self["evidence"], *(f"Warning: {each}" for each in self["warnings"])]
        return [self["headline"], *(f"  {remark}" for remark in remarks)]

    def __str__(self) -> str:
        return "\n".join([*self.lines, self.next_step])


def _deciding(verdict: Record) -> str:
    """A better model that is not good enough either is no cure."""
    advice = verdict["advice"]
    if advice is None or (verdict["outcome"] == "harmed" and advice == "ready"):
        return str(verdict["outcome"])
    return str(advice)


def summary(record: Record) -> list[str]:
    record = migrations.results(record)
    verdict, lines = Verdict(record["verdict"]), list(record["reasons"])
    if choice := record["choice"]:
        lines.append(f"Delivering {choice['method']}. {choice['reason']}")
    if record["target_accuracy"] is not None:
        name = "accuracy" if record["metric"] == "accuracy" else "accuracy (mean over classes)"
        baseline = record["baseline"]
        against = f" Without adaptation: {baseline['target_accuracy']:.1%}." if baseline else ""
        if names := record["names"]:
            against += f" By the class names alone: {names['target_accuracy']:.1%}."
        lines.append(
            f"Target {name}: {record['target_accuracy']:.1%} of {record['scored_rows']} "
            f"images.{against}"
        )
    elif record["estimate"] is None and has_model(record):
        lines.append("The target has no labels, so there is no accuracy to report.")
    if (estimate := record["estimate"]) and (
        record["target_accuracy"] is None
        or estimate["images"] != record["scored_rows"]
        or record["given"]["check"]
    ):
        lines.append(f"Accuracy: about {estimate['accuracy']:.0%}. {range_in_words(estimate)}")
    if statuses := record["statuses"]:
        shares = ", ".join(f"{share:.0%} {status}" for status, share in statuses.items())
        open_set = (record["measured"] or {}).get("open_set")
        lines.append(
            f"Answers: {shares}." + (f" H-score: {open_set['h_score']:.1%}." if open_set else "")
        )
    return [*lines, *verdict.lines]


def range_in_words(estimate: Record) -> str:
    span = f"{estimate['low']:.0%} to {estimate['high']:.0%}"
    if estimate["basis"] == "labels":
        return f"The 95% interval is {span}, by {estimate['images']} labelled images."
    return f"Probably {span}, estimated without labels."


def next_command(record: Record, folder: Path) -> str:
    record = migrations.results(record)
    deciding = _deciding(record["verdict"])
    has_better = deciding == "harmed" and (folder / BASELINE_MODEL).exists()
    model = f"--model={folder / BASELINE_MODEL if has_better else folder}"
    if deciding in ("ready", "helped", "harmed"):
        return shlex.join(["keras-uda", "predict", model, "--input=NEW_IMAGES"])
    if not (record["command"] and record["verdict"]["asks"]):
        return shlex.join(["keras-uda", "evaluate", model, "--input=LABELLED_IMAGES"])
    name, number = re.fullmatch(r"(.*?)(?:-round(\d+))?", folder.absolute().name).groups()  # type: ignore[union-attr]
    following = (folder if folder.name else folder.absolute()).with_name(
        f"{name}-round{int(number or 1) + 1}"
    )
    more = f"--labels={folder / TO_LABEL}", f"--output_dir={following}"
    return shlex.join(["keras-uda", *record["command"], *more])
