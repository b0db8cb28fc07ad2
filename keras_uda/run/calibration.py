"""Give a run's models their confidence, their thresholds and their detector of unknown things."""

import dataclasses

import numpy as np

from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.adapter_inputs import adapter_for, blank_features
from keras_uda.classifier.answers import decisions
from keras_uda.classifier.calibration import NEVER, Calibration
from keras_uda.classifier.goals import costs_of
from keras_uda.common.roles import BASELINE, UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.evaluation.reliability.assessment import Assessment, assess
from keras_uda.evaluation.reliability.drift import ReferenceDistribution, reference_of
from keras_uda.evaluation.reliability.measurement import Sample, Tally, tally_of
from keras_uda.evaluation.reliability.open_set import Detector, OpenSet
from keras_uda.evaluation.reliability.reference import Reference, cross_validated
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.run.candidate import Candidate
from keras_uda.run.fitting import Fit
from keras_uda.run.job import Job


class Calibrator:
    """One reference classifier judges every model of a run. The target's own labels have no part.

    Args:
        checks: the random sample that the user has labelled to check with.
    """

    def __init__(self, job: Job, fit: Fit, population: Population, checks: Sample | None) -> None:
        assert fit.after is not None
        self.job, self.checks, self.screened = job, checks, fit.posterior
        self.groups = population.groups[fit.after.task.sample]
        self.posterior, self.reference = self._reference(fit.after, fit.frozen)
        self.costs = costs_of(job.config, fit.after.task.class_names, self.posterior.features)

    def _reference(self, after: Candidate, frozen: Posterior | None) -> tuple[Posterior, Reference]:
        model, rng = after.model, generator(self.job.seed, "adapter", 0)
        adapter = adapter_for(model.settings) if model.is_solved else GaussianProcessAdapter()
        if frozen:
            return frozen, cross_validated(frozen, adapter, self.groups, rng)
        features = self._own_features(after)
        if not after.task.has_source:
            features = dataclasses.replace(features, head_logits=_logits(after))
        own = adapter.fit(features, rng)
        # Its features have learnt the labels, so only a check can tell what those gained.
        return own, Reference(own.logits, has_levelled_off=bool(np.any(features.labels >= 0)))

    def uncertainty(self, candidate: Candidate) -> Posterior:
        """A trained model is queried by its own uncertainty."""
        if candidate.method == BASELINE or not candidate.model.is_solved:
            return self.posterior._replace(logits=_logits(candidate))
        return self.posterior

    def calibrate(
        self, candidate: Candidate, held_out: np.ndarray | None = None
    ) -> tuple[Assessment, np.ndarray]:
        """Returns the assessment, and the model's probabilities and unknown scores for the target.

        Args:
            held_out: of a student, the sampled images that it has not trained on.
        """
        config, model, task = self.job.config, candidate.model, candidate.task
        is_student = held_out is not None
        if self.screened and not (model.predictor.trainable_part or is_student):
            features = self.screened.features
        else:
            features = self._own_features(candidate)
        logits, is_unlabelled = _logits(candidate), features.labels == UNLABELLED
        usual, detector = self._open_set(candidate, features, logits.argmax(axis=1))
        is_known = features.is_known
        if detector:
            is_known = is_known & ~detector.marks(features.target, usual)
        found = assess(
            logits,
            self.reference,
            is_known,
            is_unlabelled if held_out is None else is_unlabelled & held_out,
            self.checks and self.checks.within(task.sample),
            config.sure_accuracy,
            self.costs,
        )
        sure_from = NEVER if found.sure_from is None else found.sure_from
        calibration = Calibration(*found.scaling, sure_from, detector, usual, found.weights)
        self._share(candidate, calibration)
        scored = model.predictor.all_scored(task.target.rows)
        self._share(candidate, dataclasses.replace(calibration, tally=self._tally(scored)))

        # What a later adaptation starts from.
        if candidate.method != BASELINE or is_student:
            model.remembered.source = features.statistics_by(logits.argmax(axis=1))
        elif task.model is None:  # Its head fits the source, and not the target.
            model.remembered.source = features.source_statistics
        return found, scored

    def _open_set(
        self, candidate: Candidate, features: Features, predicted: np.ndarray
    ) -> tuple[ReferenceDistribution | None, Detector | None]:
        model, seed = candidate.model, self.job.seed
        distinct = np.sort(np.unique(self.groups, return_index=True)[1])
        usual, novelties = features.cached(
            "usual", lambda: reference_of(features.target[distinct], generator(seed, "usual", 0))
        )
        if self.job.config.unknown == "no":
            return usual, None
        open_set = OpenSet()
        detector = open_set.detector(features, predicted, generator(seed, "assessment", 0))
        if not model.settings.pretrained and features.is_known.all():
            detector = detector._replace(floor=-1.0)  # Its centroids say nothing of other things.
        blanks = blank_features(model, candidate.task.target)
        return usual, open_set.with_novelty(detector, features, novelties, blanks)

    def _tally(self, scored: np.ndarray) -> Tally:
        return tally_of(*decisions(scored), self.checks, scored.shape[1] - 1)

    def _share(self, candidate: Candidate, calibration: Calibration) -> None:
        shared = candidate.model.predictor.workers.broadcast_from_chief(calibration.get_config)
        candidate.model.calibrate(Calibration.from_config(shared))

    def _own_features(self, candidate: Candidate) -> Features:
        """By the model's own backbone, of the same sample as the posterior's."""
        task, has_source = candidate.task, candidate.task.has_source
        return Features(
            unit(candidate.target.backbone_features),
            candidate.model.num_classes,
            task.given_labels[task.sample],
            unit(candidate.source.backbone_features) if has_source else None,
            candidate.source_labels if has_source else None,
            is_unknown=self.screened.features.is_unknown if self.screened else None,
        )


def _logits(candidate: Candidate) -> np.ndarray:
    return candidate.model.predictor.head(candidate.target.features)
