"""Linear classifiers that ask what features hold. scikit-learn loads only when one is needed."""

import numpy as np

_MAX_ROWS = 1000


def sample(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` row numbers, in order, and the same ones each time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def probe_errors(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether a linear classifier gets each row wrong, when it was fitted on the other half."""
    from sklearn.linear_model import RidgeClassifier

    features = np.asarray(features, np.float64)
    features = (features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).mean()) + 1e-12)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    wrong = np.ones(len(labels), bool)
    for fitted, scored in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        if len(fitted) and len(scored):
            probe = RidgeClassifier(alpha=features.shape[1] / 10).fit(
                features[fitted], labels[fitted]
            )
            wrong[scored] = probe.predict(features[scored]) != labels[scored]
    return wrong


def domain_error(source: np.ndarray, target: np.ndarray) -> float:
    """A linear domain classifier's error on equally many rows of each: 0.5 where they are alike."""
    rows, domains = balanced(source, target, _MAX_ROWS)
    return min(float(probe_errors(rows, domains).mean()), 0.5)


def balanced(source: np.ndarray, target: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Equally many rows of both domains, at most `most` of each, and each row's domain."""
    count = min(len(source), len(target), most)
    rows = [np.asarray(side)[sample(len(side), count)] for side in (source, target)]
    return np.concatenate(rows), np.repeat([0, 1], count)
