"""Classify files with TensorFlow alone: python serve.py RUN/saved_model PHOTO..."""

import sys
from pathlib import Path

import tensorflow as tf

served = tf.saved_model.load(sys.argv[1])
for path in sys.argv[2:]:
    answer = served.classify_bytes([Path(path).read_bytes()])
    label, status = (answer[name].numpy()[0].decode() for name in ("label", "status"))
    told = f"{label} ({answer['confidence'].numpy()[0]:.0%}, {status})"
    print(f"{path}: {told if answer['readable'][0] else 'not an image'}")
