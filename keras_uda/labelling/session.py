"""The labelling session: a pool and a label store. The tool and Python both work through it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.adapter_inputs import adapter_for, fit_adapter
from keras_uda.classifier.calibrating import Candidate
from keras_uda.classifier.classifier import Classifier, Embedding
from keras_uda.classifier.evaluation import Evaluation, Fit, evaluate
from keras_uda.common.roles import NONE_OF_THESE, UNLABELLED
from keras_uda.data.domain import ArrayRows
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.verdict import NOT_COMPARED
from keras_uda.labelling.classes import Class, classes_of, edits_between, present_names, renumbered
from keras_uda.labelling.history import Change, History, id_of, user_name
from keras_uda.labelling.labels import Labels, evidence_of, labels_of
from keras_uda.labelling.matching import ImageFinder
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.page import file_name
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.questions import Questions
from keras_uda.labelling.store import LabelStore
from keras_uda.settings import METHODS, SOLVED_METHODS, Settings


class ConflictError(InputError):
    """Someone else has changed what a request was made from: an `image`, or else the classes."""

    def __init__(self, message: str, image: str | None = None) -> None:
        super().__init__(message)
        self.image = image


class Snapshot(NamedTuple):
    """The labels at one moment. `numbers` has each of the pool's classes among theirs, or -1."""

    labels: Labels
    numbers: tuple[int, ...]


class Session:
    """Rows are those of the pool."""

    def __init__(self, pool: Pool, store: LabelStore) -> None:
        self.pool, self.store, method = pool, store, pool.config.method
        own = pool.plan[method] if method in SOLVED_METHODS else None
        settings = own and METHODS[method][1].from_recipe(**own)
        self.adapter = adapter_for(settings or None, pool.config.adapter)
        self.seed = next(iter(pool.plan.values()))["seed"] or 0
        self.rows = np.arange(len(pool.paths))
        self.questions = Questions(
            pool.config, pool.digests, self.rows, pool.population, pool.draw.seed or 0
        )
        self.images = ImageFinder(pool.paths, pool.digests)
        self._features = {tuple(range(len(pool.class_names))): pool.features}

    @property
    def classes(self) -> list[Class]:
        return classes_of(self.pool, self.store.history)

    @property
    def source_classes(self) -> list[str]:
        """The names of those that come from no answer."""
        return [each.name for each in self.classes if each.sources]

    def change(
        self,
        origin: str,
        answers: Sequence[Answer],
        seen: Mapping[str, str] | None = None,
        edit: Callable[[list[Class]], Sequence[Class]] = lambda classes: classes,
        author: str | None = None,
        undoes: str = "",
        moved: Mapping[str, str] = {},
    ) -> str:
        """Store all of it or nothing, and return its id.

        Args:
            seen: by image, the label that the person believes it to have.
            edit: from the classes as they are, those that there should be.
            author: by default this system's user.
            undoes: see `Change`. A change is undone only once, however often that is asked.
            moved: by the name of a class that goes, the one that takes its answers.
        """
        author = author or user_name()
        revision = id_of("undo", undoes) if undoes else Change(origin).id
        with self.store.transaction() as changes:
            history, old, kept = self.store.history, self.classes, []
            if revision in history.changes:
                return revision
            new, moves = edit(old), dict(moved)
            for answer in answers:
                was, label = _label_replaced_by(answer, author, history), answer.label or ""
                if seen is not None and was not in (seen[answer.image], label):
                    raise ConflictError(
                        f"Another page has answered {file_name(answer.path)} as "
                        f"{was or 'nothing'}, which is kept. You can change it under Review.",
                        answer.image,
                    )
                if answer.is_of_source and label not in ("", NONE_OF_THESE, *self.source_classes):
                    raise InputError(f"The source has no class {label}. Choose one of its own.")
                moves[was] = label
                if was or label:
                    kept.append(history.in_place_of_earlier(answer))
            edits = None
            if set(new) != set(old):
                edits = edits_between(old, new, moves, self.pool, history.classes)
            labels = {image: each.label for image, each in history.answers.items()}
            labels |= {each.image: each.label for each in kept}
            gone = {each.name for each in old} - {each.name for each in new}
            strange = {each.label for each in kept} - {NONE_OF_THESE, *(each.name for each in new)}
            if lost := set(filter(None, strange | (gone & set(labels.values())))):
                raise ConflictError(f"Another page has changed the class {min(lost)}. Try again.")
            change = Change(origin, kept, edits, undoes=undoes, id=revision, author=author)
            changes += [change] if kept or edits else []
        return revision

    def snapshot(self) -> Snapshot:
        labels = labels_of(self.store.history, self.images, self.source_classes)
        numbers = {name: number for number, name in enumerate(labels.class_names)}
        names = present_names(self.pool, self.classes)
        return Snapshot(labels, tuple(numbers.get(name or "", UNLABELLED) for name in names))

    def refit(self, snapshot: Snapshot) -> Posterior:
        """As a run fits it. Like `evaluate`, it reads nothing of the store."""
        pool, (labels, numbers) = self.pool, snapshot
        if numbers not in self._features:
            self._features = {numbers: renumbered(pool.features, np.array(numbers, int))}
        features = self._features[numbers].relabelled(
            given_labels=labels.taught, num_classes=len(labels.class_names)
        )
        return fit_adapter(
            self.adapter, features, self.seed, pool.config.unknown, pool.is_pretrained
        )

    def evaluate(self, labels: Labels, posterior: Posterior) -> Evaluation[Candidate]:
        pool, features, names = self.pool, posterior.features, labels.class_names
        settings = Settings(pretrained=pool.is_pretrained, seed=self.seed)

        def candidate(logits: np.ndarray) -> Candidate:
            target = Embedding(ArrayRows(features.target), logits)
            classifier = Classifier(len(names), names, settings)
            return Candidate(classifier, features, target, self.rows, pool.blanks)

        model, baseline = candidate(posterior.delivered), None
        if pool.baseline_logits is not None and names == tuple(pool.class_names):
            baseline = candidate(pool.baseline_logits)
        fit = Fit(model, baseline, posterior, self.adapter, NOT_COMPARED)
        evidence = evidence_of(labels, pool.population, model.probabilities, pool.target_size)
        return evaluate(fit, evidence, pool.config)

    def is_final(self, labels: Labels) -> bool:
        """Whether a run on these labels would deliver what `evaluate` has measured."""
        pool, history = self.pool, self.store.history
        return (
            pool.is_final
            and not labels.waiting
            and labels.class_names == tuple(pool.class_names)
            and pool.corrections == history.corrections
        )


def _label_replaced_by(answer: Answer, author: str, history: History) -> str:
    if answer.is_of_source:
        return history.corrections.get(answer.image, "")
    if not answer.is_independent:
        return history.label(answer.image)
    own = history.opinions(answer.image).get(author)
    return (own and own.answer.label) or ""
