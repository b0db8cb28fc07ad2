"""Fixtures that spare a run the work which its test is not about."""

import contextlib
import warnings

import pytest

from keras_uda.models import Method
from tests.projects import note_instead_of_export
from tests.support import ON_TENSORFLOW


@contextlib.contextmanager
def eagerly(is_eager=True):
    """Tracing a tiny model takes longer than all of its calls, unless it trains for long."""
    if not ON_TENSORFLOW:
        yield
        return
    import tensorflow as tf

    warnings.filterwarnings("ignore", ".*does not apply to tf.data")
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(is_eager)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextlib.contextmanager
def without_exports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Method, "export", note_instead_of_export)
        yield


@pytest.fixture
def eager():
    with eagerly():
        yield


@pytest.fixture
def no_exports():
    with without_exports():
        yield


@pytest.fixture
def no_pictures(monkeypatch):
    """The report keeps its text and its thumbnails, but has no maps and no charts."""
    monkeypatch.setattr("keras_uda.run.figures._explained", lambda *_: [])
    monkeypatch.setattr("keras_uda.run.reporting.charts._address", lambda figure: "")
