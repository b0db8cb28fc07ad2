"""A paragraph on a run's method and figures, with its references, for a paper."""

import functools
import re
from importlib import resources

from keras_uda.common.console import counted
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE
from keras_uda.settings import FINE_TUNE, GAUSSIAN_PROCESS, METHODS, PROTOTYPES, SOLVED_METHODS

_METHODS = {
    GAUSSIAN_PROCESS: "Gaussian process regression",
    PROTOTYPES: "the nearest class prototype",
    BASELINE: "no adaptation",
    FINE_TUNE: "linear probing and then fine-tuning",
    "self_training": "self-training",
}


@functools.cache
def references() -> dict[str, str]:
    """The BibTeX entries of `references.bib`, by their keys."""
    text = resources.files("keras_uda").joinpath("references.bib").read_text("utf-8")
    return {each[1]: each[0] for each in re.finditer(r"(?ms)^@\w+\{(\w+),.*?^\}", text)}


def paragraph(results: Record) -> tuple[str, str]:
    """The text, and the BibTeX entries of what it cites."""
    settings, method, given = results["settings"], results["method"], results["given"]
    backbone, cited = settings["backbone"] or "a given network", list[str]()

    def cite(name: str) -> str:
        keys = [key for key in references() if name == key or re.match(rf"{key}[\d_]", name)]
        cited.extend(keys)
        return "".join(f" ({_author_and_year(references()[key])})" for key in keys)

    name = _METHODS.get(method, METHODS[method][0] if method in METHODS else method)
    state = "frozen" if results["finetune"] == "none" else "trained"
    read = results["source_rows_read"]
    source = f"{read:,} labelled source images and " if read else ""
    sentences = [
        f"We made a classifier of {len(results['class_names'])} classes from {source}"
        f"{results['target_rows']:,} target images, with keras_uda "
        f"{results['versions']['keras_uda']} and seed {settings['seed']}.",
        f"It uses {name}{cite('mci' if method == 'hsic' else method)} on the {state} backbone "
        f"{backbone}{cite(backbone)}.",
    ]
    if results["reads_patches"]:
        tiles = ", also in {} by {} tiles".format(*results["tiles"]) if results["tiles"] else ""
        sentences.append(f"It reads the backbone's patch tokens too{tiles}.")
    if settings["precision"] == "int8":
        sentences.append("The backbone computes in 8-bit integers.")
    if method not in SOLVED_METHODS and settings["epochs"]:
        steps = settings["epochs"] * settings["steps_per_epoch"]
        sentences.append(f"It trained for {steps:,} steps, by the {settings['recipe']} recipe.")
    if settings.get("student"):
        sentences.append(f"It was then distilled into {settings['student']}.")
    sentences.append(
        f"It learnt from {counted(given['teach'], 'labelled target image')}."
        if given["teach"] and (method != BASELINE or results.get("choice"))
        else "It learnt from no label of the target."
    )
    sentences += [_accuracy(results["estimate"]), agreement_in_words(results["agreement"])]
    return " ".join(filter(None, sentences)), "\n\n".join(references()[key] for key in cited)


def agreement_in_words(agreement: Record | None) -> str:
    if not agreement:
        return ""
    images, agreed, left_out = (agreement[name] for name in ("images", "agreed", "unsettled"))
    words = (
        f"Several people labelled {counted(images, 'image')} independently, and agreed on "
        f"{agreed:,} ({agreed / images:.0%})."
    )
    return f"{words} The run has no label for {left_out:,} of the others." if left_out else words


def _accuracy(estimate: Record | None) -> str:
    if not estimate or estimate["basis"] != "labels":
        return "Its accuracy on the target has not been measured."
    return (
        f"On {estimate['images']:,} labelled target images whose labels it had not seen, its "
        f"accuracy is {estimate['accuracy']:.1%} (95% interval: {estimate['low']:.1%} to "
        f"{estimate['high']:.1%})."
    )


def _author_and_year(entry: str) -> str:
    fields = dict(re.findall(r"(?m)^\s+(\w+) = \{(.*)\},$", entry))
    names = [each.partition(",")[0] for each in fields["author"].split(" and ")]
    return f"{f'{names[0]} et al.' if names[2:] else ' and '.join(names)}, {fields['year']}"
