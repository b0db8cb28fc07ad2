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
