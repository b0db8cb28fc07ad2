"""What the tool's pages are told of the answers so far: their counts, and the list under Review."""

import collections

from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.labelling.classes import present_names
from keras_uda.labelling.learner import Learner, View
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.page import file_name

_ANSWERS_AS_EXAMPLES = 4


def shown(image: str, path: str, purpose: str) -> Record:
    """An image, as a page gets it."""
    return {"id": image, "name": file_name(path), "purpose": purpose}


def overview(learner: Learner) -> Record:
    """The `classes` and the `progress`. A class's examples are the source's and the last taught."""
    session, progress = learner.view.session, learner.progress
    pool, classes, answers = session.pool, session.classes, _answers(learner.view).values()
    counts = collections.Counter(each.label for each in answers)
    taught = [each for each in reversed(answers) if not each.draw]
    of_source = collections.defaultdict[str | None, list[Record]](list)
    of_target = of_source.copy()
    for name, own in zip(present_names(pool, classes), pool.examples, strict=False):
        of_source[name] += [{"id": digest[:16]} for digest in own.values()]
    for answer in taught:
        of_target[answer.label].append({"id": answer.image, "is_answer": True})
    described = [
        {
            "name": name,
            "sources": sources,
            "locked": name in pool.locked,
            "answers": counts[name],
            "predicted": progress.counts.get(name),
            "examples": of_source[name] + of_target[name][:_ANSWERS_AS_EXAMPLES],
        }
        for name, sources in classes
    ]
    figures = progress.shown() | {"goal": pool.config.goal, "is_learning": learner.is_learning}
    figures |= {"taught": len(taught), "checked": len(answers) - len(taught)}
    return {"classes": described, "progress": figures}


def listed(learner: Learner) -> list[Record]:
    """Each has a `label`, which may be empty. An image on which people disagree has their
    `opinions`. A `dispute` is the model's class, and a check image never has one. A source image
    has the label that it was `given` with.
    """
    session, answers, disputes = (
        learner.view.session,
        _answers(learner.view),
        learner.progress.disputes,
    )
    history, found = session.store.history, []
    disputes = {
        i: name for i, name in disputes.items() if i in answers and answers[i].label != name
    }
    for opinions in map(history.in_force, history.disputed):
        first = opinions[0].answer
        said = [[as_unicode(each.author), each.answer.label] for each in opinions]
        found.append(
            shown(first.image, first.path, first.purpose) | {"label": "", "opinions": said}
        )
    for image in {**disputes, **answers}:
        answer, author = answers[image], as_unicode(history.in_force(image)[0].author)
        said_of_it = {"label": answer.label, "author": author, "dispute": disputes.get(image)}
        found.append(shown(image, answer.path, answer.purpose) | said_of_it)
    for image, label in history.corrections.items():
        found.append(shown(image, history.source_paths[image], SOURCE) | {"label": label})
    for image, each in session.pool.suspects.items():
        given, other = (history.present_name(each[key]) for key in ("label", "suggested_label"))
        if image not in history.corrections and given != other:
            doubt = {"label": "", "given": given, "dispute": other}
            found.append(shown(image, each["path"], SOURCE) | doubt)
    return found


def _answers(view: View) -> dict[str, Answer]:
    """In the order in which they were given, with the purposes that they have now."""
    labels, history = view.snapshot.labels, view.session.store.history
    now = {each.image: each for each in (*labels.answers.values(), *labels.waiting)}
    return {image: now[image] for image in history.answers if image in now and now[image].label}
