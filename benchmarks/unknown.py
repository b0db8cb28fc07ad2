"""Are things of no known class found, in a run's target and among later images?

    python benchmarks/unknown.py --office31 office31 --defects steel

In the folder of `--defects`, `X_only` holds images from the place `X` whose classes it lacks.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
from shifts import adapted, show

import keras_uda
from keras_uda.classifier.answers import decisions
from keras_uda.data import Domain, load
from keras_uda.data.classes import numbered_as
from keras_uda.evaluation.reliability.scoring import open_set_scores

SHARED = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"


def only(domain, names, known, per_class):
    classes = np.array(domain.class_names)[domain.labels]
    rows = [np.flatnonzero(classes == name)[:per_class] for name in names]
    return numbered_as(domain.subset(np.sort(np.concatenate(rows))), known)


def in_the_target(folder, per_class):
    """Office-31's open-partial split: ten shared classes, and others that one domain alone has."""
    show("Shift", "H-score, yes", "H-score, auto")
    domains = {name: load(folder / name) for name in ("amazon", "dslr", "webcam")}
    names = domains["amazon"].class_names
    shared = [name for name in names if name in SHARED.split()]
    others = sorted(set(names) - set(shared))
    known = sorted([*shared, *others[: len(others) // 2]])
    for first, second in itertools.permutations(domains, 2):
        source = only(domains[first], known, known, per_class)
        target = only(domains[second], [*shared, *others[len(others) // 2 :]], known, per_class)
        scores = []
        for mode in ("yes", "auto"):
            scored = adapted(source, target, unknown=mode, baseline=False).round.scored
            truth = target.labels
            scores.append(open_set_scores(truth, truth < 0, *decisions(scored))["h_score"])
        show(f"{first} → {second}", *scores)


def among_later_images(folder, labels):
    """A model is adapted to two thirds of a place's images, taught, and checked."""
    show("Images", "sure", "unknown")
    places = sorted(each.name for each in folder.iterdir() if each.is_dir())
    for first, second in itertools.permutations([p for p in places if "_only" not in p], 2):
        if f"{second}_only" not in places:
            continue
        whole = load(folder / second)
        later, rows = np.split(np.random.default_rng(0).permutation(len(whole)), [len(whole) // 3])
        target = Domain(whole.subset(rows).rows)
        session = keras_uda.adapt(folder / first, target, baseline=False, verbose=0).labelling()
        for count, purpose in ((labels, "teach"), (labels // 2, "check")):
            asked = session.ask(count, purpose)
            session.answer({row: whole.class_names[whole.labels[rows[row]]] for row in asked})
        model = session.result().model
        images = {second: whole.subset(later), f"{second}_only": load(folder / f"{second}_only")}
        for name, domain in images.items():
            statuses = model.answers(Domain(domain.rows), verbose=0)["status"]
            show(name, np.mean(statuses == "sure"), np.mean(statuses == "unknown"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--office31", type=Path)
    parser.add_argument("--per_class", type=int, help="of Office-31's images; by default all")
    parser.add_argument("--defects", type=Path)
    parser.add_argument("--labels", type=int, default=60)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.office31:
        in_the_target(options.office31, options.per_class)
    if options.defects:
        among_later_images(options.defects, options.labels)
