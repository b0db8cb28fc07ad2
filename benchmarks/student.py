"""A student beside its teacher, on a third of the target that neither saw.

python benchmarks/student.py --data_dir suite

The teacher has no labels. Each line has the mean over classes of the teacher and of the student,
and how many times faster the student is.
"""

import argparse

import numpy as np
from shifts import adapted, add_arguments, shifts, show

from keras_uda.common.records import MODEL, TEACHER_MODEL
from keras_uda.run.benchmark.budgets import score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, ["student"])
    parser.add_argument("--student", default="efficientnet_b0_multilayer")
    options, found = parser.parse_args(), []
    for family, first, second, task in shifts(options):
        order = np.random.default_rng(options.seed).permutation(len(task.target))
        unseen, seen = (task.target.subset(np.sort(r)) for r in np.split(order, [len(order) // 3]))
        outcome = adapted(
            task.source, seen, student=options.student, seed=options.seed, baseline=False
        )
        scores = []
        for name in (TEACHER_MODEL, MODEL):
            model = outcome.candidates[name].classifier.extractor.network
            predicted = model.predict(unseen, verbose=0).argmax(axis=1)
            scores.append(score(unseen.labels, predicted, model.num_classes).by_class / 100)
        cost = outcome.round.record["student"]
        ratio = cost["teacher"]["milliseconds"] / cost["milliseconds"]
        show(f"{family} | {first} | {second}", *scores, f"{ratio:.1f} times")
        found.append(scores)
    show("Mean", *np.mean(found, axis=0))


if __name__ == "__main__":
    main()
