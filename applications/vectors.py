"""Adapt vectors that are not images: made-up readings of 12 sensors, before and after a drift."""

import keras
import numpy as np

import keras_uda


def make_domains():
    random = np.random.default_rng(0)
    states, labels = random.normal(size=(4, 12)), np.arange(800) % 4
    before, after = states[labels] + random.normal(0, 0.6, (2, 800, 12))
    drifted = after * random.uniform(0.5, 1.5, 12) + random.normal(0, 2, 12)
    return (before, labels), (drifted, labels)


def make_backbone():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((12,)), keras.layers.Dense(32)])


if __name__ == "__main__":
    source, (target, target_labels) = make_domains()
    for method in (keras_uda.models.SourceOnly, keras_uda.models.MCI):
        model = method(make_backbone(), num_classes=4, hidden_units=(32,))
        model.fit(source, target, verbose=0)
        _, accuracy = model.evaluate(target, target_labels, verbose=0)
        print(f"{method.__name__}: {accuracy:.1%}")
