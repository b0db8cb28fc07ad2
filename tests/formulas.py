"""The losses in float64 loops, straight from the papers' formulas and sharing no product code."""

import math

import numpy as np


def kernel(rows):
    distances = np.array([np.sum((row - rows) ** 2, axis=1) for row in rows])
    return np.exp(-distances / distances.mean()) if distances.any() else np.ones_like(distances)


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


def _mean_distance(rows, with_diagonal=True):
    total = sum(np.sum((a - b) ** 2) for a in rows for b in rows)
    return total / (len(rows) * (len(rows) - (not with_diagonal)))


def _five_kernels(a, b, bandwidth):
    return sum(math.exp(-np.sum((a - b) ** 2) / (2.0**k * bandwidth)) for k in range(-2, 3))


# In the next four, `held` stands where the formula stops the gradient of the source's rows.
def joint_mmd(source, ours, target, theirs, held):
    mean = _mean_distance([*held, *target])

    def mean_kernel(first, second):
        return np.mean(
            [
                sum(math.exp(-np.sum((f - g) ** 2) / (2 * 2.0**k * mean)) for k in range(-3, 2))
                / 5
                * math.exp(-np.sum((p - q) ** 2) / (2 * 0.92**2))
                for i, (f, p) in enumerate(first)
                for j, (g, q) in enumerate(second)
                if first is not second or i != j
            ]
        )

    s, t = list(zip(source, ours, strict=True)), list(zip(target, theirs, strict=True))
    return mean_kernel(s, s) + mean_kernel(t, t) - 2 * mean_kernel(s, t)


def local_mmd(source, labels, target, predictions, held):
    mean, values = _mean_distance([*held, *target], with_diagonal=False), []
    for label in set(labels) & set(predictions.argmax(axis=1)):
        u = (labels == label) / np.sum(labels == label)
        v = predictions[:, label] / predictions[:, label].sum()
        signed = [*zip(source, u, strict=True), *zip(target, -v, strict=True)]
        values.append(sum(x * y * _five_kernels(a, b, mean) for a, x in signed for b, y in signed))
    return np.mean(values) if values else 0.0


def contrastive_discrepancy(source, labels, target, clusters, held):
    def between(c, e):
        ours, theirs = source[labels == c], target[clusters == e]
        mean = max(_mean_distance([*held[labels == c], *theirs], with_diagonal=False), 1e-5)
        parts = [(ours, ours, 1), (theirs, theirs, 1), (ours, theirs, -2)]
        return sum(
            w * np.mean([_five_kernels(a, b, mean) for a in x for b in y]) for x, y, w in parts
        )

    shared = set(labels) & set(clusters)
    others = [between(c, e) for c in shared for e in shared if c != e]
    return np.mean([between(c, c) for c in shared]) - np.mean(others)


def etic(source, target, smoothing, held):
    mean = _mean_distance([*held, *target])
    rows, domains = [*source, *target], [0] * len(source) + [1] * len(target)

    def transport(first, second):
        cost = np.array(
            [[np.sum((f - g) ** 2) / mean + (y != z) / 0.5 for g, z in second] for f, y in first]
        )
        gibbs, v = np.exp(-cost / smoothing), np.ones(len(second))
        for _ in range(60):
            u = 1 / len(first) / (gibbs @ v)
            v = 1 / len(second) / (u @ gibbs)
        coupling = u[:, None] * gibbs * v
        return np.sum(coupling * (cost + smoothing * np.log(coupling * cost.size)))

    joint, product = list(zip(rows, domains, strict=True)), [(f, z) for f in rows for z in domains]
    return transport(joint, product) - transport(joint, joint) / 2 - transport(product, product) / 2


def margin_disparity(logits, rival_logits, margin):
    agreed = [
        rival[np.argmax(own)] for own, rival in zip(logits, softmax(rival_logits), strict=True)
    ]
    half = len(agreed) // 2
    source = np.mean([-math.log(each) for each in agreed[:half]])
    return margin * source + np.mean([-math.log(min(1, 1 - each + 1e-6)) for each in agreed[half:]])


def disagreement(first, second):
    return np.mean([abs(a - b) for a, b in zip(first.flat, second.flat, strict=True)])


def imbalance(probabilities):
    return -np.mean([math.log(column.mean() + 1e-6) for column in probabilities.T])


def shot(probabilities, labels):
    def entropy(row):
        return -sum(p * math.log(p) for p in row)

    pseudo = np.mean([-math.log(row[y]) for row, y in zip(probabilities, labels, strict=True)])
    return (
        np.mean(list(map(entropy, probabilities))) - entropy(probabilities.mean(0)) + 0.3 * pseudo
    )


def centroid_labels(features, probabilities):
    rows = [np.append(row, 1) / np.linalg.norm(np.append(row, 1)) for row in np.float64(features)]
    weights = np.float64(probabilities)
    for _ in range(2):
        centres = {c: weights[:, c] @ rows for c in set(weights.argmax(axis=1).tolist())}
        cosines = [{c: row @ m / np.linalg.norm(m) for c, m in centres.items()} for row in rows]
        labels = [max(each, key=each.get) for each in cosines]
        weights = np.eye(weights.shape[1])[labels]
    return labels
