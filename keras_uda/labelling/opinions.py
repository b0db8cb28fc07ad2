"""What people have said of one image, and which answer follows from that."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from keras_uda.common.roles import CHECK, SOURCE, TEACH
from keras_uda.labelling.matching import Draw


class Answer(NamedTuple):
    """
    Attributes:
        image, path: the image's hash, and where it was.
        label: a class. It is empty for a check image that was skipped, and `None` takes an earlier
            answer back.
        draw: of an answer that checks. One without teaches.
        outside_of: of an image from outside the target, where the run's folder was.
        chosen_among: if a run chose the image to teach with, the size of its target then.
        is_independent: whether it was given without sight of any other. It then stands beside other
            people's answers. Any other answer overrules them.
        is_of_source: whether it corrects or confirms the label of a source image.
    """

    image: str
    path: str
    label: str | None
    draw: Draw | None = None
    outside_of: str | None = None
    chosen_among: int = 0
    is_independent: bool = False
    is_of_source: bool = False

    @property
    def purpose(self) -> str:
        return SOURCE if self.is_of_source else CHECK if self.draw else TEACH


class Opinion(NamedTuple):
    """An answer, who gave it, and the revision under which `History.given` has it."""

    answer: Answer
    author: str
    revision: str


class Opinions(NamedTuple):
    """All answers for one image.

    Attributes:
        by_author: those that people gave without seeing each other's.
        adjudication: the answer of someone who has reviewed several of those. It overrules them,
            and they are kept to measure how often people agree.
    """

    by_author: Mapping[str, Opinion] = {}
    adjudication: Opinion | None = None

    @property
    def are_agreed(self) -> bool:
        return len({each.answer.label for each in self.by_author.values()}) == 1

    @property
    def standing(self) -> Opinion | None:
        """The answer that counts. There is none while people disagree."""
        agreed = next(iter(self.by_author.values())) if self.are_agreed else None
        return self.adjudication or agreed

    def after(self, opinion: Opinion) -> "Opinions":
        label, own = opinion.answer.label, {opinion.author: opinion}
        if opinion.answer.is_independent:
            said = {author: each for author, each in self.by_author.items() if each.answer.label}
            said = {a: each for a, each in (said | own).items() if each.answer.label is not None}
            return Opinions(said, self.adjudication)
        if label is None:
            return Opinions()
        return Opinions(self.by_author, opinion) if len(self.by_author) > 1 else Opinions(own)

    def map(self, change: Callable[[Opinion], Opinion]) -> "Opinions":
        by_author = {author: change(each) for author, each in self.by_author.items()}
        return Opinions(by_author, self.adjudication and change(self.adjudication))
