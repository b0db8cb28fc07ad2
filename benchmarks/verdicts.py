"""The verdict without labels: on healthy runs, on broken ones, and where the backbone trains.

python benchmarks/verdicts.py --data_dir office31
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from keras_uda.common.records import BASELINE_MODEL, MODEL
from keras_uda.data import Domain
from keras_uda.run.domains import Domains
from keras_uda.run.job import configure
from keras_uda.run.outcome import outcome_of
from keras_uda.run.task import read_task, task_of
from keras_uda.run.trainer import Trainer

UNRELATED_ROWS = 300


def digits():
    return (Image.fromarray(np.uint8(15 * each)) for each in load_digits().images)


def scenery():
    random = np.random.default_rng(0)
    for photo in itertools.cycle(load_sample_images().images):
        top, left = random.integers(np.array(photo.shape[:2]) - 160)
        yield Image.fromarray(photo[top : top + 160, left : left + 160])


def written(folder, images):
    folder.mkdir()
    for number, image in enumerate(itertools.islice(images, UNRELATED_ROWS)):
        image.save(folder / f"{number}.png")
    return folder


def judge(title, job, task, trainer):
    """With the target's labels hidden from the run."""
    hidden = task_of(job, Domains(task.source, Domain(task.target.rows)))
    outcome = outcome_of(job, hidden, trainer, may_reject=False)
    after, before = outcome.candidates[MODEL], outcome.candidates[BASELINE_MODEL]
    record = outcome.round.record
    verdict, found = record["verdict"], record["estimate"]
    told = f"{verdict['outcome']}, {verdict['advice']}, {found['low']:.0%} to {found['high']:.0%}"
    if (truth := task.target.labels) is not None:
        old, new = (np.mean(e.probabilities.argmax(axis=1) == truth) for e in (before, after))
        told += f"; truly from {old:.1%} to {new:.1%}"
    print(
        f"{title}: {told}", *verdict["evidence"][:1], *verdict["warnings"], sep="\n  ", flush=True
    )


def trained_backbones(options, trainer):
    task = read_task(configure())
    halves = (task.source.subset(np.arange(len(task.source))[start::2]) for start in (0, 1))
    for (title, own), method in itertools.product(
        [("built-in", task), ("no shift", Domains(*halves))], options.methods
    ):
        judge(f"{title}, {method}", configure(method=method, min_steps=options.steps), own, trainer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--healthy", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--methods", nargs="+", default=["jcl", "mci"])
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    domains = [options.data_dir / name for name in ("amazon", "dslr", "webcam")]
    amazon, _, webcam = domains
    trainer = Trainer()
    trained_backbones(options, trainer)
    with tempfile.TemporaryDirectory() as scratch:
        unrelated = [written(Path(scratch, make.__name__), make()) for make in (digits, scenery)]
        # With batch norm in the head, even this weight ends above source-only.
        cases = [
            (amazon, webcam, "mci", {"entropy_weight": 100.0, "head_batch_norm": normalised})
            for normalised in (True, False)
        ]
        pairs = [(amazon, target) for target in unrelated]
        pairs += itertools.permutations(domains, 2) if options.healthy else ()
        cases += [(*pair, method, {}) for pair in pairs for method in options.methods]
        for source, target, method, flags in cases:
            job = configure(
                method=method,
                finetune="none",
                source=source,
                target=target,
                min_steps=options.steps,
                **flags,
            )
            title = f"{source.name} to {target.name}, {method} {flags or ''}"
            judge(title, job, read_task(job), trainer)


if __name__ == "__main__":
    main()
