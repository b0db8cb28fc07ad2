"""Reading domains."""

from keras_uda.data.domain import Domain
from keras_uda.data.loading import load

__all__ = ["Domain", "load"]
