"""Do the claims hold for people who do not label like a script?

    python benchmarks/labellers.py --data_dir suite

Simulated people label two thirds of each natural and skewed target through the product's own
session. They look at the lower bound after every check answer. The truth is the accuracy on all
images, each answered by a model that has not learnt its label.
"""

import argparse
import collections
import warnings
from pathlib import Path

import numpy as np
from shifts import show

from keras_uda.adapters import Features
from keras_uda.classifier.answers import answers_of
from keras_uda.common.console import SILENT
from keras_uda.common.roles import CHECK, SURE, TEACH
from keras_uda.data.domain import digests_of
from keras_uda.data.sampling import content_order
from keras_uda.evaluation.reliability import copies
from keras_uda.evaluation.reliability.measurement import measure
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw, hash_of
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.session import Session
from keras_uda.labelling.store import LabelStore
from keras_uda.run.benchmark import budgets
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.settings.benchmarks import suite_tasks
from keras_uda.settings.run import RunConfig

TAUGHT, CHECKED, GOALS, GOOD, MIN_SURE = 30, 60, (0.8, 0.9), 0.95, 20


def pool_of(features: Features, rows, groups, seed):
    """Of the target's `rows`. Without `groups`, they are found as a run finds them."""
    digests = digests_of("", (str(row).encode() for row in rows))
    order = content_order(digests, seed)
    features = features.of_rows(rows[order])
    each = np.arange(len(rows))
    groups = copies.with_alike(each, each, features) if groups is None else groups[rows[order]]
    names = [f"class {number}" for number in range(features.num_classes)]
    return Pool(
        config=RunConfig(unknown="no"),
        plan={"jcl": {"seed": seed}},
        command=None,
        features=features,
        paths=list(map(str, rows[order])),
        digests=digests[order],
        population=Population(groups, each >= 0, each),
        blanks=np.zeros((0, 1), np.float32),
        baseline_logits=None,
        class_names=names,
        origins={name: name for name in names},
        locked=[],
        draw=Draw(seed, 0),
        asked=[],
        target_size=len(rows),
        is_pretrained=True,
        is_final=True,
        directory="",
        folder="",
        examples=[],
        reading={},
        can_be_opened=False,
    )


class Person:
    """Labels the images `rows` of a case. A share `slips` of the answers is wrong."""

    def __init__(self, case, rows, seed, groups=None, slips=0.0, store=None):
        self.case, self.rng, self.slips = case, np.random.default_rng(seed), slips
        self.session = Session(pool_of(case.features, rows, groups, seed), store or LabelStore())
        self.rows = np.array(self.session.pool.paths, int)
        self.truth = case.truth[self.rows]

    @property
    def posterior(self):
        return self.session.refit(self.session.snapshot())

    @property
    def guesses(self):
        return self.posterior.logits.argmax(axis=1)

    def answer(self, rows, purpose=TEACH, is_chosen=False):
        pool, count = self.session.pool, self.case.features.num_classes
        wrong = (self.rng.random(len(rows)) < self.slips) * self.rng.integers(1, count, len(rows))
        labels = (self.truth[rows] + wrong) % count
        draw, among = pool.draw if purpose == CHECK else None, pool.target_size * is_chosen
        answers = [
            Answer(
                hash_of(pool.digests[row]),
                pool.paths[row],
                pool.class_names[label],
                draw,
                None,
                among,
            )
            for row, label in zip(rows, labels, strict=True)
        ]
        self.session.change("script", answers)

    def free(self):
        return self.session.questions.free(*self.session.snapshot().labels.by_purpose)

    def teach(self, count=TAUGHT, keeps=lambda rows: rows):
        for _ in range(count // 15):
            names, free = self.session.pool.class_names, self.free().to_teach
            rows = self.session.questions.to_teach(
                self.posterior, names, free, min(15, len(free) // 2)
            )
            self.answer(keeps(rows), is_chosen=True)

    def check(self, keeps=lambda rows: rows):
        self.answer(keeps(self.free().to_check[:CHECKED]), CHECK)

    def claims(self):
        """What the run says, against the truth."""
        labels, posterior = self.session.snapshot().labels, self.posterior
        found = self.session.evaluate(labels, posterior)
        reference, predicted = found.calibrator.reference, found.delivered.scored[:, :-1].argmax(1)
        everywhere = posterior.head.of_target(self.case.features).argmax(axis=1)
        everywhere[self.rows[reference.held_out_rows]] = reference.held_out_logits.argmax(axis=1)
        truth, claims = np.mean(everywhere == self.case.truth), collections.defaultdict(list)
        statuses = answers_of(found.delivered.candidate.classifier, found.delivered.scored)[
            "status"
        ]
        is_sure = (statuses == SURE) & labels.is_unlabelled
        claims["sure"] = [is_sure.sum() / max(labels.is_unlabelled.sum(), 1)]
        claims["sure and right"] = list((predicted == self.truth)[is_sure])
        claims["sure under 90"] = [np.mean(claims["sure and right"]) < 0.9] * int(
            is_sure.sum() >= MIN_SURE
        )
        best = 0.0
        if not (measured := found.measured):
            estimate = found.record["estimate"]
            claims["range holds"] = [estimate["low"] <= truth <= estimate["high"]]
        else:
            sample, k = measured.sample, len(labels.class_names)
            looks = (sample.within(np.arange(end + 1)) for end in sample.rows)
            best = max(measure(each, predicted, predicted < 0, k).accuracy.low for each in looks)
            claims["accuracy holds"] = [measured.accuracy.low <= truth <= measured.accuracy.high]
            for label, count in enumerate(found.record["counts"].values()):
                claims["count holds"].append(
                    count["low"] <= np.sum(self.truth == label) <= count["high"]
                )
                if len(own := everywhere[self.case.truth == label]):
                    recall = measured.recalls[label]
                    claims["recall holds"].append(
                        recall.low <= np.mean(own == label) <= recall.high
                    )
        claims["ever above the truth"] = [best > truth]
        claims["ready, and short"] = [best >= goal for goal in GOALS if truth < goal]
        claims["good, and ready"] = [best >= GOALS[0]] * int(truth >= GOOD)
        return claims


def as_asked(person):
    person.teach()
    person.check()


def only_teaches(person):
    person.teach(2 * TAUGHT)


def corrects_the_mistakes(person):
    person.teach()
    person.answer(np.flatnonzero(person.guesses != person.truth))
    person.check()


def confirms_grids(person):
    guesses = person.guesses
    shown = np.concatenate([np.flatnonzero(guesses == label)[::-1][:24] for label in set(guesses)])
    person.answer(shown[guesses[shown] == person.truth[shown]])
    person.check()


def skips_hard_images(person):
    """Half of those that the model gets wrong."""

    def keeps(rows):
        return rows[(person.guesses == person.truth)[rows] | (person.rng.random(len(rows)) < 0.5)]

    person.teach(keeps=keeps)
    person.check(keeps)


HABITS = as_asked, only_teaches, corrects_the_mistakes, confirms_grids, skips_hard_images


def runs_on(case, seed):
    rows = np.random.default_rng(seed).permutation(len(case.truth))[: 2 * len(case.truth) // 3]
    for habit in HABITS:
        habit(person := Person(case, rows, seed))
        yield habit.__name__.replace("_", " "), person.claims()
    as_asked(person := Person(case, rows, seed, slips=0.05))
    yield "gets 5% wrong", person.claims()
    # The day's images are the quarter that is nearest to one of them.
    target = case.features.target[rows]
    as_asked(day := Person(case, rows[np.argsort(-target @ target[0])[: len(rows) // 4]], seed))
    yield "adds images later", Person(case, rows, seed, store=day.session.store).claims()


def report(runs):
    columns = "ready, and short", "ever above the truth", "accuracy holds", "recall holds"
    columns += "count holds", "range holds", "sure", "sure and right", "sure under 90"
    columns += ("good, and ready",)
    show("A person who", "runs", *columns)
    for habit, own in runs.items():
        cells = [[each for run in own for each in run[column]] for column in columns]
        show(habit, str(len(own)), *(np.mean(each) if each else "" for each in cells))


def measured_on(cases, seeds):
    """For each seed, every natural target and one of its skewed ones."""
    runs = collections.defaultdict(list)
    for seed in range(seeds):
        for number, natural in enumerate(cases):
            rng = np.random.default_rng([seed, number])
            skewed = list(budgets.skewed(natural, rng))
            for case in (natural, skewed[rng.integers(len(skewed))]):
                for habit, claims in runs_on(case, seed):
                    runs[habit].append(claims)
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = [task for task in suite_tasks(options.data_dir) if "skew" not in task]
    every = shifts([configure_adapt(**task) for task in tasks], SILENT)
    report(measured_on([shift.case for shift in every], options.seeds))


if __name__ == "__main__":
    main()
