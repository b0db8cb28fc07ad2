"""What a model has found out about its inputs, beside its weights. Imports no framework."""

import dataclasses
from collections.abc import Sequence

from keras_uda.adapters import Features
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.depth import Window
from keras_uda.data.domain import Domain
from keras_uda.data.images import images_behind, window_to_keep
from keras_uda.data.reading import Reading
from keras_uda.settings import Settings, migrations
from keras_uda.settings.solved import SolvedSettings


@dataclasses.dataclass(frozen=True)
class Learnt:
    """
    Attributes:
        class_ids: the ids that the source's list gave the classes.
        white_level, black_level: for high-bit-depth images: the target's, or else the source's.
        has_given_levels: whether the user set those, so that they overrule a DICOM file's window.
        target_shares: each class's share of the target, if the classifier was given them.
        is_inherited: whether it began as a trained classifier, by `from_model`.
        names_skill: that of the class names on the source; see `ZeroShot`.
        read_size: what the backbone's own `Resizing` layer makes of images of any size.
    """

    class_ids: Sequence[str] | None = None
    white_level: float | None = None
    target_shares: Sequence[float] | None = None
    is_inherited: bool = False
    read_size: Sequence[int] | None = None
    black_level: float | None = None
    names_skill: float = 0.0
    has_given_levels: bool = False

    @property
    def window(self) -> Window | None:
        return Window(self.black_level or 0.0, self.white_level) if self.white_level else None

    def reading(self, settings: Settings, in_training: bool = False) -> Reading:
        """In training each domain finds its own levels, unless they are set."""
        reading = Reading.of(vars(settings))
        if not in_training:
            reading = dataclasses.replace(reading, has_given_levels=self.has_given_levels)
        is_per_file = self.white_level == migrations.WHITE_LEVEL_PER_FILE
        if self.white_level is None or (in_training and not is_per_file):
            return reading
        return Reading(self.white_level, self.black_level).over(reading)

    def of_domains(self, source: Domain | None, target: Domain, num_classes: int) -> "Learnt":
        learnt = self
        if source and source.class_names and source.num_classes == num_classes:
            learnt = dataclasses.replace(learnt, class_ids=source.class_ids)
        domains = {SOURCE: source} if source else {}
        domains |= {} if source and target.rows is source.rows else {TARGET: target}
        if window := window_to_keep({role: domain.rows for role, domain in domains.items()}):
            files = (images_behind(domain.rows) for domain in domains.values())
            is_given = [each for each in files if each and each.window][-1].reading.has_given_levels
            learnt = dataclasses.replace(
                learnt,
                white_level=window.white,
                black_level=window.black,
                has_given_levels=is_given,
            )
        return learnt

    def after_solving(self, features: Features, settings: SolvedSettings) -> "Learnt":
        skill = features.zero_shot.skill if features.zero_shot else 0.0
        # Without a source, the skill was assumed. That of prompts is not the names'.
        if features.source is None or settings.prompts or settings.names != "auto":
            skill = self.names_skill
        return dataclasses.replace(self, target_shares=None, names_skill=skill)


@dataclasses.dataclass
class Remembered:
    """`source` describes the features of the domain that the head fits, and which so is the source
    of any next adaptation. It holds while the backbone stays as it is.
    """

    source: ClassStatistics | None = None
