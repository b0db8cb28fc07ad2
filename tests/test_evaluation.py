"""Validators, diagnostics, the verdict, and the callback that keeps the best epoch."""

import keras
import numpy as np
import pytest

from keras_uda import evaluation
from keras_uda.callbacks import Checkpoint, KeepBest
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix
from keras_uda.evaluation.reliability.verdict import Signals, choose, judge
from tests.support import SOURCE, TARGET, Crash, blobs, fitted, numpy, same_weights, tiny

(ROWS, LABELS), (ALIKE, _), (SHIFTED, _) = blobs(300), blobs(300, seed=1), blobs(300, 2.0, 2)
RIGHT, GUESSED = np.eye(3)[LABELS], np.eye(3)[np.random.default_rng(0).permutation(LABELS)]


@pytest.mark.parametrize("measure", ["ami", "v_measure"])
def test_cluster_agreement_tells_right_predictions_from_guesses(measure):
    assert evaluation.cluster_agreement(ROWS, RIGHT, measure) == pytest.approx(1)
    assert evaluation.cluster_agreement(ROWS, GUESSED, measure) == pytest.approx(0, abs=0.03)


def test_information_is_zero_both_for_collapse_and_for_doubt():
    for probabilities in (np.eye(3)[[0, 0]], np.full((2, 3), 1 / 3)):
        assert evaluation.information_maximisation(probabilities) == pytest.approx(0, abs=1e-9)
    assert evaluation.information_maximisation(RIGHT) == pytest.approx(np.log(3))


def test_distances_tell_a_shift_from_none_whatever_the_domains_sizes():
    assert evaluation.a_distance(ROWS, SHIFTED[:30]) == 2
    assert evaluation.a_distance(ROWS, ALIKE[:90]) < 0.4
    assert evaluation.domain_dependence(ROWS, ALIKE) < 0.05
    assert evaluation.domain_dependence(ROWS, SHIFTED) > 0.8
    assert evaluation.source_and_domain_score(0.9, ROWS, SHIFTED) == pytest.approx(-1.1)


@pytest.mark.slow
def test_large_domains_get_the_low_rank_dependence():
    assert evaluation.domain_dependence(blobs(5000)[0], blobs(5000, 2.0)[0]) > 0.8


def test_per_class_finds_the_class_that_moved_and_skips_one_with_too_few_rows():
    target = np.where((LABELS == 1)[:, None], SHIFTED, ALIKE)
    labels = np.where((LABELS == 2) & (np.arange(300) > 9), -1, LABELS)
    values = evaluation.per_class(evaluation.domain_dependence, ROWS, LABELS, target, labels)
    assert values.keys() == {0, 1}
    assert values[0] < 0.3 and values[1] > 0.8


def test_the_ideal_joint_error_is_high_where_the_domains_swap_classes():
    assert evaluation.ideal_joint_error(ROWS, LABELS, ALIKE, LABELS) == 0
    assert evaluation.ideal_joint_error(ROWS, LABELS, ALIKE, (LABELS + 1) % 3) == pytest.approx(
        1, abs=0.15
    )


@pytest.mark.parametrize("rows", [np.zeros((30, 4)), ROWS[:3], ROWS[:30, :1]])
def test_the_map_takes_equal_rows_few_rows_and_one_column(rows):
    assert np.isfinite(evaluation.embed(rows)).all()


def test_accuracy_leaves_out_unlabelled_rows_and_absent_classes():
    scores = accuracies(confusion_matrix(np.array([0, 0, 0, 2, -1]), np.array([0, 0, 1, 2, 2]), 3))
    assert (scores["accuracy"], scores["class_rows"]) == (0.75, [3, 0, 1])
    assert scores["mean_class_accuracy"] == pytest.approx(5 / 6)


def evidence(ami=0.6, information=1.0, target=RIGHT, source=RIGHT, weight=1.0):
    history = {"loss": [1 + 2 * weight], "cross_entropy": [1], "entropy": [2], "certain": [1]}
    return Signals({"ami": ami, "information": information}, target, source, LABELS, history)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "warning"),
    [
        (evidence(), evidence(0.7), "helped", ""),
        (evidence(), evidence(0.602), "unclear", ""),
        (evidence(), evidence(0.5), "harmed", ""),
        (None, evidence(), "not compared", ""),
        (None, evidence(target=np.eye(3)[0 * LABELS]), "doubtful", "collapse"),
        (evidence(), evidence(0.7, 0.5), "doubtful", "validators disagree"),
        (evidence(), evidence(0.7, target=RIGHT[:, [1, 2, 0]]), "doubtful", "survive"),
        (evidence(), evidence(0.7, source=GUESSED), "doubtful", "an adaptation loss outweighs"),
        (
            evidence(),
            evidence(0.7, source=GUESSED)._replace(history={"loss": [1], "cross_entropy": [1]}),
            "doubtful",
            "has not fitted the labels",
        ),
        (evidence(), evidence(0.7, weight=2.0), "doubtful", "adds 2.0 to the loss"),
        (evidence(target=0.1 * RIGHT + 0.3), evidence(0.7), "doubtful", "looks unlike"),
    ],
)
def test_the_verdict(before, after, outcome, warning):
    verdict = judge(before, after)
    assert verdict["outcome"] == outcome
    assert [warning in each for each in verdict["warnings"]] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("on_frozen_features", "changed", "outcome"),
    [(0.7, 9, "helped"), (0.5, 9, "unclear"), (0.7, 0, "unclear")],
)
def test_a_trained_backbone_is_not_its_own_judge(on_frozen_features, changed, outcome):
    target = np.concatenate([RIGHT[:changed, [1, 2, 0]], RIGHT[changed:]])
    after = evidence(0.9, target=target)._replace(on_frozen_features=on_frozen_features)
    assert judge(evidence()._replace(on_frozen_features=0.6), after)["outcome"] == outcome


def test_auto_leaves_source_only_only_for_a_clear_gain():
    scores = {"source_only": {"ami": 0.6}, "jcl": {"ami": 0.602}}
    assert choose(scores)[0] == "source_only"
    assert choose({**scores, "mci": {"ami": 0.7}})[0] == "mci"


class Wreck(keras.callbacks.Callback):
    """Ruins the classifier as the third epoch starts, and notes what it predicted until then."""

    def on_train_batch_begin(self, batch, logs=None):
        if self.model.steps_trained.numpy() == 6:  # A run that resumes later must not do it again.
            self.probabilities = numpy(self.model(TARGET[0]))
            self.model.classifier.bias.assign([99.0, 0, 0])


@pytest.mark.slow
def test_the_best_epoch_is_kept_also_across_a_crash(tmp_path):
    def run(*callbacks):
        best, wreck = KeepBest("information", held_out=SOURCE), Wreck()
        model = fitted(
            tiny("mci", learning_rate=0.05), epochs=3, callbacks=[best, wreck, *callbacks]
        )
        return model, best, wreck

    model, best, wreck = run()
    assert best.best_epoch == 2
    assert best.scores[0].keys() >= {"epoch", "ami", "source_accuracy", "source_and_domain"}
    np.testing.assert_array_equal(numpy(model(TARGET[0])), wreck.probabilities)
    with pytest.raises(Crash.Error):
        run(Checkpoint(tmp_path, 0), Crash(8))
    resumed, resumed_best, _ = run(Checkpoint(tmp_path, 0))
    assert same_weights(resumed, model)
    assert resumed_best.scores == best.scores


@pytest.mark.slow
def test_scoring_epochs_does_not_change_the_training():
    best = KeepBest("last", most_epochs=2)
    assert same_weights(
        fitted(tiny("jcl"), epochs=5, callbacks=[best]), fitted(tiny("jcl"), epochs=5)
    )
    assert [scores["epoch"] for scores in best.scores] == [2, 5]


def test_a_source_validator_needs_held_out_rows():
    with pytest.raises(InputError, match="held_out"):
        KeepBest("source_accuracy")
