"""The adapters and the query strategies, on arrays."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_uda.adapters import ADAPTERS, Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.probes import LinearProbe, ridge_probe
from keras_uda.adapters.prototypes import PrototypeAdapter
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.adapters.zero_shot import ZeroShot, skill_of, zero_shot_accuracy
from keras_uda.labelling.query import STRATEGIES, VarianceReduction

CLASSES, WIDTH = 8, 32
AXES = np.eye(WIDTH, dtype="float32")
EVEN = np.arange(320) % CLASSES
SKEWED = np.repeat([0, 1, 2, 3], [120, 28, 26, 26])
DEFAULT, RNG = GaussianProcessAdapter(), np.random.default_rng(0)
adapting = pytest.mark.parametrize("adapter", [DEFAULT, PrototypeAdapter()], ids=type)


def rows(labels, shift=0.0, seed=0, noise=0.15):
    """Class `c` lies on axis `c`. The shift leads towards class 7, and along a free axis."""
    spread = np.random.default_rng(seed).normal(0, noise, (len(labels), WIDTH))
    return np.float32(AXES[labels] + shift * (AXES[7] + AXES[-1]) + spread)


def features(target, **more):
    more = {"source": unit(rows(EVEN)), "source_labels": EVEN, **more}
    return Features(unit(target), more.pop("num_classes", CLASSES), **more)


def predicted(inputs, adapter=DEFAULT, images=None):
    head = adapter.fit(inputs, RNG).head
    return head(inputs.target if images is None else unit(images), inputs.head_logits).argmax(1)


def accuracy(inputs, truth, adapter=DEFAULT):
    return np.mean(predicted(inputs, adapter) == truth)


def first(count, truth):
    return np.where(np.arange(len(truth)) < count, truth, -1)


@adapting
@pytest.mark.parametrize(("labels", "least"), [(EVEN, 0.93), (SKEWED, 0.8)], ids=["even", "skew"])
def test_a_shift_is_removed_that_misleads_the_probe(adapter, labels, least):
    """On a skewed target a part of the mean score is kept, and with it a part of the shift."""
    seen, unseen = (rows(labels, 0.9, seed) + AXES[-2] for seed in (1, 2))
    inputs = features(seen)
    assert accuracy(inputs, labels, LinearProbe()) < 0.75
    assert accuracy(inputs, labels, adapter) > least
    assert np.mean(predicted(inputs, adapter, unseen) == labels) > least


@adapting
@given(st.floats(0.5, 1), st.integers(1, 300), st.integers(1, 99))
def test_without_a_shift_it_is_the_probe_whatever_the_class_shares(adapter, share, size, seed):
    labels = np.where(np.arange(size) < share * size, 0, EVEN[:size])
    names = ZeroShot(AXES[:, :CLASSES], 1.0)
    source = unit(rows(EVEN, noise=0.4))
    inputs = features(rows(labels, 0, seed, 0.4), source=source, zero_shot=names)
    assert adapter.fit(inputs, RNG).shift == 0
    np.testing.assert_array_equal(predicted(inputs, adapter), predicted(inputs, LinearProbe()))


def test_a_shift_that_piles_clean_classes_onto_one_is_not_taken_for_skew():
    inputs = features(rows(EVEN, 1.3, 1))
    assert np.mean(predicted(inputs, LinearProbe()) == 7) > 0.9
    assert accuracy(inputs, EVEN) > 0.98


def test_a_shifted_target_of_one_class_is_not_cut_in_two():
    labels, two = np.repeat([0, 1], [198, 2]), np.arange(100) % 2
    target = rows(labels, seed=1, noise=0.3) + 1.5 * AXES[20]
    inputs = Features(unit(target), 2, None, unit(rows(two, noise=0.3)), two)
    assert DEFAULT.fit(inputs, RNG).shift > 0.3
    assert accuracy(inputs, labels) > 0.92
    assert accuracy(inputs, labels, GaussianProcessAdapter(even_odds=1e9)) < 0.7


@adapting
def test_pseudo_labels_follow_clusters_that_the_source_hardly_names(adapter):
    target = rows(EVEN + 10, seed=1) + 0.3 * AXES[EVEN]
    without = dataclasses.replace(adapter, pseudo_label_weight=0)
    assert accuracy(features(target), EVEN, without) < 0.75
    assert accuracy(features(target), EVEN, adapter) > 0.9


def test_the_probe_minimises_its_stated_loss():
    labels = np.repeat([0, 2, 5], [20, 8, 3])
    source, changes = rows(labels), rows(EVEN[:6], seed=3)
    head = ridge_probe(source, labels, 0.3, changes, 12.0)
    weights = len(labels) / 3 / np.bincount(labels)[labels]
    centred = np.float64(source) - np.average(source, axis=0, weights=weights)
    ridge = 0.3 * np.average(np.sum(centred**2, axis=1), weights=weights)
    errors = weights[:, None] * (head(source) - (labels[:, None] == [0, 2, 5]))
    gradient = centred.T @ errors + (2 * changes.T @ changes + ridge * AXES) @ head.kernel
    np.testing.assert_allclose(gradient, 0, atol=1e-3)
    np.testing.assert_allclose(errors.sum(axis=0), 0, atol=1e-3)


def test_what_augmentation_changes_is_discounted():
    """In the source, colour tells the classes apart best. In the target, it is another class's."""
    source = unit(rows(EVEN) + 2 * AXES[EVEN + 10])
    target = rows(EVEN, seed=1) + 2 * AXES[(EVEN + 1) % CLASSES + 10] + 2 * AXES[-1]
    changes = np.float32(RNG.normal(0, 0.3, (40, CLASSES)) @ AXES[10 : 10 + CLASSES])
    assert accuracy(features(target, source=source), EVEN) < 0.1
    assert accuracy(features(target, source=source, augmentation_changes=changes), EVEN) > 0.95


def test_names_count_as_far_as_the_source_bears_them_out():
    target = rows(EVEN + 10, seed=1)  # A look that the source never showed.

    def with_names(kernel):
        skill = skill_of(zero_shot_accuracy(kernel, rows(EVEN), EVEN), CLASSES)
        return features(target, zero_shot=ZeroShot(kernel, skill))

    kernel = AXES[:, :CLASSES] + AXES[:, 10 : 10 + CLASSES]
    assert accuracy(features(target), EVEN) < 0.5 and accuracy(with_names(kernel), EVEN) > 0.98
    shuffled = with_names(np.roll(kernel, 1, axis=1))
    np.testing.assert_array_equal(predicted(shuffled), predicted(features(target)))


def test_a_class_of_one_source_image_is_not_emptied_against_its_name():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 768)).astype("float32")

    def images(classes):
        noise = rng.standard_normal((len(classes), 768), "float32")
        return 1.5 * centres[2] + 0.5 * centres[classes] + 0.7 * noise

    labels, truth = (np.arange(11) == 10).astype(int), np.arange(24) % 2
    source, target = unit(images(labels)), images(truth) + rng.standard_normal(768, "float32")
    names = ZeroShot(unit(centres[:2]).T, 1.0)
    assert accuracy(Features(unit(target), 2, None, source, labels, None, names), truth) > 0.9


@pytest.mark.parametrize("start", ["names", "a head", "labels"])
def test_each_kind_of_knowledge_is_enough_alone(start):
    target = unit(rows(EVEN, shift=0.8, seed=1))
    known = {
        "names": {"zero_shot": ZeroShot(AXES[:, :CLASSES], 1.0)},
        "a head": {"head_logits": 70 * target[:, :CLASSES]},
        "labels": {"given_labels": first(CLASSES, EVEN)},
    }
    assert accuracy(Features(target, CLASSES, **known[start]), EVEN) > 0.97


def test_knowledge_from_a_nearer_domain_outweighs_that_from_a_further_one():
    swapped = np.roll(np.arange(CLASSES), 1)[EVEN]
    earlier, target = (unit(rows(swapped, seed=seed) + 2 * AXES[-1]) for seed in (1, 2))
    remembered = {
        "head_logits": np.roll(target[:, :CLASSES], 1, axis=1),
        "head_statistics": ClassStatistics.of(earlier, EVEN, CLASSES),
    }
    assert accuracy(features(target), EVEN) < 0.1
    assert accuracy(features(target, **remembered), EVEN) > 0.97


@adapting
@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_labels_overrule_the_source(adapter, shift):
    meant = np.array([1, 0, *range(2, CLASSES)])[EVEN]
    inputs = features(rows(EVEN, seed=1) + shift * AXES[-1], given_labels=first(24, meant))
    assert accuracy(inputs, meant, adapter) > 0.97


def test_a_class_that_nothing_is_known_about_is_never_predicted():
    for adapter in ADAPTERS.values():
        inputs = features(rows(EVEN + 1, 0.5), num_classes=CLASSES + 1)
        assert predicted(inputs, adapter()).max() < CLASSES


@adapting
@pytest.mark.parametrize(
    "target", [rows(EVEN[:1]), rows(EVEN[:2], 2), np.ones((30, WIDTH), "float32")], ids=len
)
def test_a_tiny_or_blank_target_gives_a_finite_model(adapter, target):
    posterior = adapter.fit(features(target, zero_shot=ZeroShot(AXES[:, :CLASSES], 1.0)), RNG)
    assert all(np.isfinite(part).all() for part in (*posterior.head[:2], posterior.logits))


@pytest.mark.parametrize("name", ADAPTERS)
@given(st.permutations(range(CLASSES)))
def test_the_order_of_rows_and_classes_changes_nothing(name, classes):
    order, classes = np.random.default_rng(classes).permutation(len(EVEN)), np.array(classes)
    inputs = features(rows(EVEN, 0.6, 1, 0.4), given_labels=first(12, EVEN))
    permuted = features(
        inputs.target[order],
        source=inputs.source[order],
        source_labels=classes[EVEN][order],
        given_labels=first(12, classes[EVEN])[order],
    )
    expected = classes[predicted(inputs, ADAPTERS[name]())][order]
    assert np.mean(predicted(permuted, ADAPTERS[name]()) == expected) > 0.995


def test_the_logits_leave_an_image_s_own_pseudo_label_out():
    inputs = features(rows(EVEN[:40], 0.5, 1))
    soft = np.float32(RNG.normal(size=(40, 3)))
    found, _ = DEFAULT.smoother(inputs)(soft)
    gram, noise = np.float64(inputs.gram), DEFAULT.pseudo_label_noise * np.eye(39)
    expected = gram[0, 1:] @ np.linalg.solve(gram[1:, 1:] + noise, soft[1:])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_a_new_answer_does_not_solve_the_source_again(monkeypatch):
    inputs = features(rows(EVEN, 0.5, 1))
    DEFAULT.fit(inputs, RNG)
    monkeypatch.setattr(PriorBuilder, "build", None)
    assert accuracy(inputs.relabelled(given_labels=first(5, EVEN)), EVEN) > 0.97


def test_variance_reduction_is_its_formula_one_image_at_a_time():
    labels = first(3, EVEN[:60])
    posterior = DEFAULT.fit(features(rows(EVEN[:60], 0.5, 1, 0.4), given_labels=labels), RNG)
    strategy = VarianceReduction()
    powers = np.exp(np.float64(posterior.logits) / strategy.temperature)
    second, best = np.sort(powers / powers.sum(axis=1, keepdims=True))[:, -2:].T
    prior, known = np.float64(posterior.features.gram) + strategy.intercept_variance, [0, 1, 2]

    def left(observed):
        noisy = prior[np.ix_(observed, observed)] + strategy.label_noise * np.eye(len(observed))
        variances = np.diag(prior - prior[:, observed] @ np.linalg.solve(noisy, prior[observed]))
        return (1 - best + second) @ variances

    for _ in range(4):
        known.append(min(set(range(60)) - set(known), key=lambda row: left([*known, row])))
    assert strategy(posterior, 4, RNG, labels < 0).tolist() == known[3:]


def test_without_any_class_the_first_questions_find_them_all():
    labels = np.repeat(np.arange(CLASSES), [100, 60, 40, 30, 20, 20, 15, 15])
    posterior = DEFAULT.fit(Features(unit(rows(labels)), 0), RNG)
    asked = VarianceReduction()(posterior, CLASSES, RNG, np.ones(len(labels), bool))
    assert not posterior.has_classes and len(set(labels[asked])) == CLASSES


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_asks_for_each_allowed_image_at_most_once(name):
    posterior = DEFAULT.fit(features(np.ones((9, WIDTH), "float32")), RNG)
    assert sorted(STRATEGIES[name](posterior, 9, RNG, np.arange(9) % 2 == 1)) == [1, 3, 5, 7]
