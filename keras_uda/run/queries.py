"""Which images a run asks about."""

from keras_uda.adapters import Posterior
from keras_uda.classifier.goals import by_class
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, TEACH
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, READY, Advice
from keras_uda.evaluation.reliability.assessment import LABELS
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw, hash_of, question_id
from keras_uda.labelling.query import batches
from keras_uda.labelling.questions import Questions
from keras_uda.run.job import Job
from keras_uda.run.task import Task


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
    draw = next_draw(task, job.seed, results)
    questions = Questions(task.digests, task.sample, population, draw)
    free = questions.free(task.is_unlabelled)
    # A small target is shared between the two purposes.
    checking = min(checking, len(free) * checking // max(teaching + checking, 1))
    sought = tuple(by_class(job.config, "recall", task.class_names))
    asked = {
        TEACH: questions.to_teach(posterior, sought, free[checking:], teaching).tolist(),
        CHECK: free[:checking].tolist(),
    }
    digests, names = task.digests, task.image_names
    entries = [
        {"row": row, "path": names[row], "id": question_id(hash_of(digests[row]), own)}
        for purpose, own in ((TEACH, None), (CHECK, draw))
        for row in asked[purpose]
    ]
    return {"asked": asked, "questions": entries}
