"""Check that a head answers alike on the pass's rounded features and on those of its exports."""

import dataclasses

import numpy as np

from keras_uda.classifier.calibration import unweighted
from keras_uda.classifier.extractor import origin_of
from keras_uda.common.console import Console
from keras_uda.common.records import Record
from keras_uda.errors import InputError
from keras_uda.run.candidate import Examined
from keras_uda.run.job import Job

_VIEWS, _MIN_IMAGES = 32, 4
# The mean total variation distance. It bounds what the two can differ by in expected accuracy.
MAX_DISTANCE = 0.05


def agreement_with_float32(model: Examined, console: Console) -> Record | None:
    """Compare the answers on a few target images. `None` if the pass is in float32 itself."""
    classifier, grid = model.classifier, model.classifier.extractor.grid
    if (exact := classifier.extractor.in_float32()) is None:
        return None
    views = grid.views if grid else 1
    own = model.target.features.subset(model.sample[: max(_VIEWS // views, _MIN_IMAGES)])
    other = exact.all(origin_of(own), console, "images to check the precision on")
    # What it remembers of these images' patches comes from the rounded ones.
    classifier = dataclasses.replace(classifier, pooled={})
    ours, theirs = (classifier.scored(classifier.embed(each))[:, :-1] for each in (own, other))
    changes = np.subtract(*(unweighted(classifier.calibration, each) for each in (ours, theirs)))
    return {
        "images": len(own),
        "same_labels": float(np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))),
        "distance": float(np.abs(changes).sum(axis=1).mean() / 2),
    }


def in_float32_instead(job: Job, results: Record, console: Console) -> Job | None:
    """The job to run again, if `auto` has chosen 8 bits and this head is too sensitive to them."""
    found = results.get("float32_agreement")
    if not found or found["distance"] <= MAX_DISTANCE:
        return None
    words = f"Rounding moves this model's probabilities by {found['distance']:.0%}"
    if any(settings.precision != "auto" for settings in job.plan.values()):
        raise InputError(
            f"{words}, so its exports would answer otherwise. Use `precision=float32`."
        )
    console.say(f"{words}, so the images are read again in float32.")
    return dataclasses.replace(job, is_exact=True)
