"""What the tool's Review lists: the answers that stand, and those that need another look."""

from collections.abc import Mapping

from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.labelling.history import History
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.page import file_name
from keras_uda.labelling.pool import Pool


def shown(image: str, path: str, purpose: str) -> Record:
    """An image, as a page gets it."""
    return {"id": image, "name": file_name(path), "purpose": purpose}


def reviewed(
    history: History, answers: Mapping[str, Answer], disputes: Mapping[str, str], pool: Pool
) -> list[Record]:
    """Each has a `label`, which may be empty. An image on which people disagree has their
    `opinions`. A `dispute` is the model's class, and a check image never has one. A source image
    has the label that it was `given` with.
    """
    disputes = {i: name for i, name in disputes.items() if history.label(i) not in ("", name)}
    found = []
    for opinions in map(history.opinions, history.disputed):
        first = next(iter(opinions.values())).answer
        said = [[as_unicode(author), each.answer.label] for author, each in opinions.items()]
        found.append(
            shown(first.image, first.path, first.purpose) | {"label": "", "opinions": said}
        )
    for image in {**disputes, **answers}:
        answer, author = answers[image], as_unicode(history.authors[image])
        said_of_it = {"label": answer.label, "author": author, "dispute": disputes.get(image)}
        found.append(shown(image, answer.path, answer.purpose) | said_of_it)
    for image, label in history.corrections.items():
        found.append(shown(image, history.source_paths[image], SOURCE) | {"label": label})
    for image, each in pool.suspects.items():
        given, other = (history.present_name(each[key]) for key in ("label", "suggested_label"))
        if image not in history.corrections and given != other:
            doubt = {"label": "", "given": given, "dispute": other}
            found.append(shown(image, each["path"], SOURCE) | doubt)
    return found
