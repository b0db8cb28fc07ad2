"""Classify files with TensorFlow alone: python serve.py RUN/saved_model PHOTO..."""

import sys
from pathlib import Path

import tensorflow as tf

served = tf.saved_model.load(sys.argv[1])
names = [name.decode() for name in served.class_names().numpy()]
for path in sys.argv[2:]:
    (probabilities,) = served.serve_bytes([Path(path).read_bytes()]).numpy()
    print(f"{path}: {names[probabilities.argmax()]} ({probabilities.max():.0%})")
