"""Which images a run or a session asks about."""

from collections.abc import Sequence

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.data.finding import Draw, hash_of, question_id
from keras_uda.data.sampling import content_order, generator
from keras_uda.pipeline.goals import by_class
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.query import VarianceReduction, batches
from keras_uda.records import Record
from keras_uda.reliability.advice import NEEDS_LABELS, READY, Advice
from keras_uda.reliability.assessment import LABELS
from keras_uda.reliability.sampling import Population
from keras_uda.roles import CHECK, TEACH


def next_draw(task: Task, seed: int, results: Record) -> Draw:
    """A check sample grows, until it has shown the model to be poor. A fresh one then replaces it,
    so that its labels can teach.
    """
    draws = [answer.draw for answer in task.answers if answer.draw and answer.name]
    if not draws:
        return Draw(seed, 0)
    has_failed = results["verdict"]["advice"] == NEEDS_LABELS
    has_failed = has_failed and (results["estimate"] or {}).get("basis") == LABELS
    seeds = [draw.seed for draw in draws if draw.seed is not None]
    return Draw(seeds[0] if seeds else seed, draws[0].sample + has_failed)


def questions_after(
    job: Job,
    task: Task,
    population: Population,
    posterior: Posterior,
    results: Record,
    has_levelled_off: bool = False,
) -> Record:
    """The record's `asked` and `questions`, for a run that has found `results`."""
    verdict, teaching, checking = results["verdict"], job.config.ask, job.config.ask
    if teaching is None or checking is None:
        advice = Advice(verdict["advice"], verdict["labels_needed"])
        teaching, checking = batches.shares(advice, has_levelled_off)
        if (results["measured"] or {}).get("is_whole_target") and advice.level != READY:
            teaching, checking = batches.ROUND, 0
    questions = Questions(job, task, population, next_draw(task, job.seed, results))
    return questions.round(posterior, teaching, checking)


class Questions:
    """Check images are the first of a random order, so that a gap in the answers shows."""

    def __init__(self, job: Job, task: Task, population: Population, draw: Draw) -> None:
        assert draw.seed is not None
        self.job, self.task, self.groups, self.draw = job, task, population.groups, draw
        order = content_order(task.digests, draw.seed)
        everything = population._replace(may_score=np.ones(len(order), bool)).distinct(order)
        # Copies of source images can still teach, where the source's labels mean something else.
        self.order = population.distinct(order) if population.may_score.any() else everything
        self.reserved = batches.reserve(everything)

    def free(self, is_unlabelled: np.ndarray) -> np.ndarray:
        """In the random order, one image of each group of copies that has no answer."""
        is_answered = np.isin(self.groups, self.groups[~is_unlabelled])
        return np.asarray(self.order[~is_answered[self.order]])

    def to_teach(
        self, posterior: Posterior, class_names: Sequence[str], free: np.ndarray, count: int
    ) -> np.ndarray:
        sample = self.task.sample
        among = batches.to_teach_among(free[np.isin(free, sample)], self.reserved, count)
        sought = tuple(by_class(self.job.config, "recall", class_names))
        rng = generator(self.job.seed, "questions", len(free))
        strategy = VarianceReduction(sought=sought)
        return np.asarray(sample[strategy(posterior, count, rng, np.isin(sample, among))])

    def round(self, posterior: Posterior, teaching: int, checking: int) -> Record:
        """The record's `asked` and `questions`. A small target is shared between the two."""
        task, free = self.task, self.free(self.task.is_unlabelled)
        checking = min(checking, len(free) * checking // max(teaching + checking, 1))
        asked = {
            TEACH: self.to_teach(posterior, task.class_names, free[checking:], teaching).tolist(),
            CHECK: free[:checking].tolist(),
        }
        digests, names = task.digests, task.image_names
        questions = [
            {"row": row, "path": names[row], "id": question_id(hash_of(digests[row]), draw)}
            for purpose, draw in ((TEACH, None), (CHECK, self.draw))
            for row in asked[purpose]
        ]
        return {"asked": asked, "questions": questions}
