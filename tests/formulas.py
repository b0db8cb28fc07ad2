"""The losses in float64 loops, straight from the papers' formulas and sharing no product code."""

import math

import numpy as np


def kernel(rows):
    n = len(rows)
    distances = np.zeros((n, n))
    for i in range(n):
        for j in range(n):
            distances[i, j] = sum((a - b) ** 2 for a, b in zip(rows[i], rows[j], strict=True))
    return np.exp(-distances / distances.mean()) if distances.any() else np.ones((n, n))


def smoother(rows, epsilon):
    n = len(rows)
    centring = np.eye(n) - 1 / n
    gram = centring @ kernel(np.asarray(rows, np.float64)) @ centring
    return gram @ np.linalg.inv(gram + n * epsilon * np.eye(n))


def one_hot(domains):
    return np.array([[float(d == value) for value in sorted(set(domains))] for d in domains])


def cond(features, labels, domains, epsilon):
    s = np.eye(len(labels)) - smoother(labels, epsilon)
    r_z = smoother(np.hstack([one_hot(domains), labels]), epsilon)
    r_x = smoother(np.hstack([features, labels]), epsilon)
    return np.trace(r_z @ s @ r_x @ s)


def nocco(features, domains, epsilon):
    return np.trace(smoother(one_hot(domains), epsilon) @ smoother(features, epsilon))


def joint_contrastive(queries, query_labels, keys, key_labels, temperature):
    def weight(query, key):
        query, key = np.float64(query), np.float64(key)
        return math.exp(query @ key / np.linalg.norm(query) / np.linalg.norm(key) / temperature)

    filled = [(key, label) for key, label in zip(keys, key_labels, strict=True) if label != -1]
    per_query = []
    for query, label in zip(queries, query_labels, strict=True):
        rivals = sum(weight(query, key) for key, other in filled if other != label)
        positives = [weight(query, key) for key, other in filled if other == label]
        if positives:
            per_query.append(np.mean([-math.log(p / (p + rivals)) for p in positives]))
    return np.mean(per_query) if per_query else 0.0


def gradient(function, values, step=1e-5):
    """By central differences."""
    values = np.array(values, np.float64)
    result = np.zeros_like(values)
    for index in np.ndindex(values.shape):
        nudge = np.zeros_like(values)
        nudge[index] = step
        result[index] = (function(values + nudge) - function(values - nudge)) / (2 * step)
    return result


def softmax(logits):
    powers = np.exp(np.float64(logits))
    return powers / powers.sum(axis=1, keepdims=True)


def mmd(source, target):
    rows = np.vstack([source, target]).astype(float)
    mean = np.mean([np.sum((a - b) ** 2) for a in rows for b in rows])

    def mean_kernel(first, second):
        distances = [np.sum((np.float64(a) - b) ** 2) for a in first for b in second]
        return sum(np.mean(np.exp(-np.array(distances) / mean / 2.0**k)) for k in range(-2, 3))

    within = mean_kernel(source, source) + mean_kernel(target, target)
    return within - 2 * mean_kernel(source, target)


def coral(source, target):
    difference = np.cov(np.float64(source).T) - np.cov(np.float64(target).T)
    return np.sum(difference**2) / (4 * source.shape[1] ** 2)


def certainty(probabilities):
    return np.array([1 + np.exp(np.sum(row * np.log(row))) for row in probabilities])


def class_confusion(logits, temperature, weights=None):
    probabilities = softmax(np.float64(logits) / temperature)
    weights = certainty(probabilities) if weights is None else weights
    matrix = probabilities.T @ np.diag(len(weights) * weights / weights.sum()) @ probabilities
    matrix /= matrix.sum(axis=1, keepdims=True)
    return (matrix.sum() - np.trace(matrix)) / len(matrix)


def domain_loss(logits, weights):
    is_source = 1 / (1 + np.exp(-np.float64(logits).ravel()))
    half = len(is_source) // 2
    source = np.average(-np.log(is_source[:half]), weights=weights[:half])
    return (source + np.average(-np.log(1 - is_source[half:]), weights=weights[half:])) / 2
