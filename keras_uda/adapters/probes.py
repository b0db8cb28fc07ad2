"""Linear probes: the baselines that an adapter must beat."""

import dataclasses
import warnings

import numpy as np
from scipy.special import softmax

from keras_uda.adapters.base import Features, LinearHead, Posterior


@dataclasses.dataclass(frozen=True)
class LinearProbe:
    """Ridge regression of the source's one-hot labels, with every class weighted alike.

    It reads nothing of the target.

    Attributes:
        ridge: the penalty on the weights, in variances of the source.
        sharpness: turns the regression's scores into logits.
    """

    ridge: float = 0.3
    sharpness: float = 8.0

    def fit(self, features: Features, rng: np.random.Generator) -> Posterior:
        assert features.source is not None and features.source_labels is not None
        scores = ridge_probe(features.source, features.source_labels, self.ridge)
        classes = np.unique(features.source_labels)
        head = scores.times(self.sharpness).for_all_classes(classes, features.num_classes)
        logits = head(features.target)
        return Posterior(features, head, logits, logits / self.sharpness)


@dataclasses.dataclass(frozen=True)
class CentredLogistic:
    """Logistic regression on the source and the given labels, with each domain's mean removed.

    Each domain weighs the same in all, and so does each class within it.

    Attributes:
        inverse_ridge: scikit-learn's `C`.
    """

    inverse_ridge: float = 100.0

    def fit(self, features: Features, rng: np.random.Generator) -> Posterior:
        from sklearn.linear_model import LogisticRegression
        from sklearn.utils.class_weight import compute_sample_weight

        assert features.source is not None and features.source_labels is not None
        is_labelled = features.labels >= 0
        domains = [
            (features.source - features.source.mean(axis=0), features.source_labels),
            (features.target[is_labelled] - features.target_mean, features.labels[is_labelled]),
        ]
        domains = [(rows, labels) for rows, labels in domains if len(labels)]
        weights = [
            compute_sample_weight("balanced", labels) * len(features.source) / len(labels)
            for _, labels in domains
        ]
        rows, labels = map(np.concatenate, zip(*domains, strict=True))
        with warnings.catch_warnings(action="ignore"):  # Nearly converged is enough.
            model = LogisticRegression(C=self.inverse_ridge).fit(
                rows, labels, np.concatenate(weights)
            )
        # Two classes get a single column, that of the second.
        padding = len(model.classes_) - len(model.coef_)
        kernel = np.pad(model.coef_.T, [(0, 0), (padding, 0)])
        bias = np.pad(model.intercept_, (padding, 0)) - features.target_mean @ kernel
        head = LinearHead(kernel, bias).for_all_classes(model.classes_, features.num_classes)
        logits = head(features.target)
        return Posterior(features, head, logits, softmax(logits, axis=1))


def ridge_probe(
    source: np.ndarray,
    labels: np.ndarray,
    ridge: float,
    changes: np.ndarray | None = None,
    invariance: float = 0.0,
) -> LinearHead:
    """Scores that sum to 1, for the classes in `labels` in ascending order.

    minimise  sum_i w_i |x_i W + b - y_i|^2  +  invariance * mean_j |c_j W|^2  +  ridge * v |W|^2

    The weights `w` make the classes equally heavy and average 1, and `v` is the source's variance.
    The middle term discounts the directions in which `changes` move an image, as tangent
    propagation does (Simard, Victorri, LeCun and Denker, 1991).
    """
    from sklearn.linear_model import Ridge

    classes, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = len(labels) / (len(classes) * counts[labels])
    mean = np.average(source, axis=0, weights=weights).astype(np.float32)
    rows = source - mean
    variance = max(np.average(np.sum(rows * rows, axis=1), weights=weights), 1e-9)
    targets = np.eye(len(classes), dtype=np.float32)[labels] - 1 / len(classes)
    if changes is not None and invariance:
        rows = np.concatenate([rows, changes])
        targets = np.pad(targets, [(0, len(changes)), (0, 0)])
        weights = np.pad(weights, (0, len(changes)), constant_values=invariance / len(changes))
    model = Ridge(ridge * variance, fit_intercept=False, solver="cholesky", copy_X=False)
    kernel = model.fit(rows, targets, weights).coef_.reshape(len(classes), -1).T
    return LinearHead(kernel, 1 / len(classes) - mean @ kernel)
