"""The mixture that refines a frozen backbone's pseudo-labels."""

import numpy as np
import pytest
from scipy.special import softmax

from keras_uda.adapters.neighbours import unit
from keras_uda.network.runtime.inference import Inference
from keras_uda.settings.methods import JCLSettings
from keras_uda.training.pseudo_labels import rule
from keras_uda.training.pseudo_labels.mixture import anchored_mixture
from tests.lean import lean
from tests.support import fitted
from tests.test_adapters import AXES, CLASSES, EVEN, SKEWED, rows

SOURCE = unit(rows(EVEN))


def with_mistakes(labels, share):
    random = np.random.default_rng(0)
    is_wrong = random.random(len(labels)) < share
    return np.eye(CLASSES)[np.where(is_wrong, random.permutation(labels), labels)]


def refined(target, start, **more):
    return anchored_mixture(SOURCE, EVEN, unit(target), start, **more).argmax(axis=1)


@pytest.mark.parametrize("labels", [EVEN, SKEWED], ids=["even", "skew"])
def test_scattered_mistakes_are_corrected_and_a_large_class_stays_whole(labels):
    found = refined(rows(labels, 0.6, seed=1), with_mistakes(labels, 0.4), neighbours=5)
    assert np.mean(found == labels) > 0.95


def test_the_target_s_own_clusters_tell_classes_apart_where_the_source_s_axes_hardly_do():
    target = rows(EVEN, seed=1) - 0.7 * AXES[EVEN] + AXES[10 + EVEN]
    start = softmax(10 * target[:, :CLASSES], axis=1)
    assert np.mean(start.argmax(axis=1) == EVEN) < 0.8
    assert np.mean(refined(target, start) == EVEN) > 0.98


def test_the_anchors_undo_a_start_that_swaps_half_of_two_classes():
    start = np.eye(CLASSES)[EVEN]
    start[EVEN < 2, :2] = 0.45, 0.55
    assert np.mean(refined(rows(EVEN, seed=1), start) == EVEN) > 0.98


@pytest.mark.parametrize("evenness", [0.0, 1.0])
def test_the_anchors_part_two_classes_that_the_target_s_own_clusters_would_mix(evenness):
    # Two classes are each seen under two lights, and the start has clustered them by the light.
    light = np.arange(len(EVEN)) // CLASSES % 2
    target = rows(EVEN, seed=1) + (EVEN < 2)[:, None] * AXES[20 + light]
    start = np.eye(CLASSES)[np.where(EVEN < 2, light, EVEN)]
    assert np.mean(refined(target, start, evenness=evenness) == EVEN) > 0.98


@pytest.mark.parametrize("target", [rows(EVEN[:1]), np.ones((9, len(AXES)), "float32")], ids=len)
def test_a_target_that_does_not_vary_gets_probabilities_of_the_source_s_classes(target):
    start, changes = np.full((len(target), CLASSES), 1 / CLASSES), np.zeros_like(SOURCE)
    found = anchored_mixture(SOURCE[EVEN > 0], EVEN[EVEN > 0], unit(target), start, changes, 5)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
    assert not found[:, 0].any()


@pytest.mark.parametrize(("shift", "calls"), [(0.0, 0), (0.6, 1)])
def test_only_a_measured_shift_calls_for_the_mixture(monkeypatch, shift, calls):
    seen = []
    monkeypatch.setattr(rule, "anchored_mixture", lambda *given: seen.append(1) or given[3])
    source, target = (np.pad(x, [(0, 0), (0, 1)]) for x in (SOURCE, rows(SKEWED, shift, seed=1)))
    rule.LabelRule(JCLSettings(pretrained=True), EVEN, 1, True)(source, target, 0.0)
    assert len(seen) == calls


def test_labels_that_cannot_change_are_computed_once_and_their_share_still_grows(monkeypatch):
    model, passes, every = lean("mci", finetune="none", pretrained=True), [], Inference.all

    def counted(self, *arguments, **options):
        outputs = every(self, *arguments, **options)
        passes.extend([1] * (outputs.shape[1] == 8 + model.feature_width))
        return outputs

    monkeypatch.setattr(Inference, "all", counted)
    certain = fitted(model, epochs=6, steps_per_epoch=1).history.history["certain"]
    assert len(passes) == 2
    assert 0 < certain[2] < certain[-1]
