"""`report.html` and `label.html`, each one offline file."""

import re
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import REPORT, Record, has_model
from keras_uda.common.roles import NONE_OF_THESE
from keras_uda.errors import InputError
from keras_uda.labelling.page import render_label_page
from keras_uda.run.reporting import charts
from keras_uda.run.reporting.classes import (
    can_be_told,
    commonest_mistakes,
    threshold_lines,
    weak_classes,
)
from keras_uda.run.reporting.paragraph import agreement_in_words, paragraph
from keras_uda.run.reporting.steps import next_command, next_round_command
from keras_uda.run.reporting.summary import range_in_words
from keras_uda.run.reporting.templates import template
from keras_uda.settings import METHODS, SOLVED_METHODS
from keras_uda.settings.fields import rules
from keras_uda.settings.presets import PRESETS
from keras_uda.settings.run import RunConfig

_MAX_TABULATED_CLASSES, _LISTED = 15, 10


def write_report(place: Path, results: Record, figures: Record, folder: Path) -> None:
    """Write the figures, the report and any page to label on. Their commands name `folder`."""
    records.write_json(place / records.FIGURES, figures, indent=None)
    if has_model(results):
        _write(place / REPORT, render_report(results, figures, folder))
    if figures.get("asked"):
        command = next_round_command(results, folder) if results["command"] else None
        _write(place / records.LABEL_PAGE, render_label_page(results, figures, folder, command))


def _write(path: Path, page: str) -> None:
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def write_shared_report(folder: Path, results: Record, figures: Record) -> None:
    """Write the report without any image, and without the path of any file."""
    if not has_model(results):
        raise InputError(f"{folder} has no model yet, and so no report.")
    fixed = {name for name, rule in rules(RunConfig).items() if rule.choices}
    fixed |= {name for _, kind in METHODS.values() for name, r in rules(kind).items() if r.choices}
    settings = {
        name: "(left out)"
        if isinstance(value, str) and name not in fixed and value not in PRESETS
        else value
        for name, value in results["settings"].items()
    }
    # These are the only sentences that name a file or a site.
    warnings = [
        re.sub(r"(?s), such as that of .*\. Check", ". Check", each)
        for each in results["verdict"]["warnings"]
        if not each.startswith("The accuracy on ")
    ]
    reasons = [] if settings.get("student") == "(left out)" else results["reasons"]
    verdict = results["verdict"] | {"warnings": warnings}
    results = results | {"settings": settings, "reasons": reasons, "by": None, "verdict": verdict}
    with_images = "least_confident", "unknown_groups", "suspects", "explained"
    figures = figures | {name: [] for name in with_images}
    _write(folder / records.SHARED_REPORT, render_report(results, figures))


def render_report(results: Record, figures: Record, folder: Path | None = None) -> str:
    colours, estimate = charts.class_colours(len(results["class_names"])), results["estimate"]
    has_trained = results["method"] not in SOLVED_METHODS and results["history"]
    if results["rejected"]:  # A baseline that is delivered has nothing to stand beside.
        results = results | {"baseline": None}
    wanted, weak = results["settings"].get("sure_accuracy"), weak_classes(results)
    return template(REPORT).render(
        **results,
        figures=figures,
        range_in_words=estimate and range_in_words(estimate),
        can_be_told=estimate and can_be_told(estimate),
        threshold_lines=threshold_lines(results["thresholds"]),
        next_command=folder and results["command"] and next_command(results, folder),
        can_label=bool(folder and figures.get("asked")),
        coverage=estimate and charts.coverage(figures["coverage"], wanted),
        weak=weak,
        agreement_in_words=agreement_in_words(results["agreement"]),
        paragraph=paragraph(results),
        curve_charts=_curves(results) if has_trained else {},
        maps=figures["map"] and _maps(figures["map"], colours),
        colours=colours,
        domain_colours={"source": charts.SOURCE_COLOUR, "target": charts.TARGET_COLOUR},
        measures=results["diagnostics"] and _measures(results["diagnostics"]),
        order=_class_order(results, [name for name, _ in weak or ()]),
        confusion=_confusion(results, figures),
        listed=_LISTED,
    )


def _curves(results: Record) -> dict[str, str]:
    def scored(name: str, record: Record | None = results) -> Any:
        points = [p for p in (record["curves"] if record else ()) if p.get(name) is not None]
        return points and ([p["epoch"] for p in points], [p[name] for p in points])

    history = {
        name: (range(1, len(values) + 1), values) for name, values in results["history"].items()
    }
    baseline = results["baseline"]
    agreement = {results["method"]: scored("ami")}
    agreement.setdefault("source_only", scored("ami", baseline))
    shares = {
        "certain images": history.pop("certain", None),
        "pseudo-label accuracy": scored("pseudo_label_accuracy"),
        "target accuracy": scored("target_accuracy"),
        "source_only accuracy": scored("target_accuracy", baseline),
    }
    history.pop("loss", None)
    groups = {
        "Loss terms, unweighted": (history, False),
        "Cluster agreement (AMI)": (agreement, False),
        "Target images": (shares, True),
    }
    return {
        title: charts.curves(lines, as_shares)
        for title, (candidates, as_shares) in groups.items()
        if (lines := {name: line for name, line in candidates.items() if line})
    }


def _maps(record: Record, colours: list[str]) -> dict[str, str]:
    by_class = [colours[label] for label in record["classes"]]
    by_domain = [charts.SOURCE_COLOUR] * record["source_rows"]
    by_domain += [charts.TARGET_COLOUR] * (len(by_class) - len(by_domain))
    moments = {
        "Before, by": record["before"],
        "After, by" if record["before"] else "By": record["after"],
    }
    return {
        f"{moment} {what}": charts.scatter(points, point_colours)
        for what, point_colours in (("domain", by_domain), ("class", by_class))
        if record["source_rows"] or what == "class"
        for moment, points in moments.items()
        if points
    }


def _measures(diagnostics: Record) -> dict[str, list[float | None]]:
    def value(record: Record, name: str) -> float | None:
        if not name.startswith("class_"):
            return record[name]
        known = [each for each in record[name] if each is not None]
        return statistics.mean(known) if known else None

    titles = {
        "nocco": "Dependence on the domain (NOCCO, 0 to 1)",
        "class_nocco": "The same within a class, on average",
        "a_distance": "A-distance (0 to 2)",
        "class_a_distance": "A-distance within a class, on average",
        "ideal_joint_error": "Ideal joint error (needs target labels)",
    }
    sides = [diagnostics[side] for side in ("before", "after") if diagnostics[side]]
    rows = {title: [value(side, name) for side in sides] for name, title in titles.items()}
    return {title: values for title, values in rows.items() if values and values[-1] is not None}


def _class_order(results: Record, weak: list[str]) -> list[int]:
    """The weak ones first, and then those whose predicted share is furthest from the source's."""
    names, places = results["class_names"], {name: place for place, name in enumerate(weak)}
    gaps = np.abs(
        np.array(results["predicted_shares"]) - (results["source_shares"] or 1 / len(names))
    )
    return sorted(range(len(names)), key=lambda n: (places.get(names[n], len(names)), -gaps[n]))


def _confusion(results: Record, figures: Record) -> Record | None:
    """The confusion matrix, by the labels that measure the model, or else by those that score."""
    counts = (results["measured"] or {}).get("confusion") or figures["confusion"]
    if counts is None:
        return None
    names = results["class_names"]
    names = [*names, NONE_OF_THESE] if any(map(any, counts[len(names) :])) else names
    counts = [row[: len(names)] for row in counts[: len(names)]]
    picture = charts.heat_map(np.array(counts)) if len(names) > _MAX_TABULATED_CLASSES else None
    mistakes = commonest_mistakes(counts)[:_LISTED]
    return {"names": names, "counts": counts, "picture": picture, "mistakes": mistakes}
