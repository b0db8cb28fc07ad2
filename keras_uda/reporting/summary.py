"""A run's findings in a few lines."""

from typing import Any

from keras_uda.records import Record

_CHECK = "Label a hundred target images, and score the model on them before you rely on it."
_NEXT = {
    "helped": "Use the model. A hundred labelled target images would tell how accurate it is.",
    "harmed": "Use the baseline, which is the model without adaptation.",
}


class Verdict(dict[str, Any]):
    """`outcome`, `headline`, `evidence` and `warnings`, as keys or attributes, and `next_step`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def next_step(self) -> str:
        return _NEXT.get(self["outcome"], _CHECK)

    @property
    def lines(self) -> list[str]:
        remarks = [*self["evidence"], *(f"Warning: {each}" for each in self["warnings"])]
        return [self["headline"], *(f"  {remark}" for remark in remarks)]

    def __str__(self) -> str:
        return "\n".join([*self.lines, self.next_step])


def summary(record: Record) -> list[str]:
    verdict, lines = Verdict(record["verdict"]), list(record.get("reasons", ()))
    if choice := record["choice"]:
        lines.append(f"Delivering {choice['method']}. {choice['reason']}")
    if record["target_accuracy"] is None:
        lines.append("The target has no labels, so there is no accuracy to report.")
    else:
        name = "accuracy" if record["metric"] == "accuracy" else "accuracy (mean over classes)"
        baseline = record["baseline"]
        against = f" Without adaptation: {baseline['target_accuracy']:.1%}." if baseline else ""
        if names := record.get("names"):
            against += f" By the class names alone: {names['target_accuracy']:.1%}."
        lines.append(
            f"Target {name}: {record['target_accuracy']:.1%} of {record['scored_rows']} "
            f"images.{against}"
        )
    return [*lines, *verdict.lines]
