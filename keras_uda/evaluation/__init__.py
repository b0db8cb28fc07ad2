"""Label-free validators and the papers' diagnostics, on NumPy arrays; see docs/judging.md."""

from keras_uda.evaluation.diagnostics import (
    a_distance,
    domain_dependence,
    embed,
    ideal_joint_error,
    per_class,
)
from keras_uda.evaluation.validators import (
    cluster_agreement,
    information_maximisation,
    source_and_domain_score,
)

__all__ = [
    "a_distance",
    "cluster_agreement",
    "domain_dependence",
    "embed",
    "ideal_joint_error",
    "information_maximisation",
    "per_class",
    "source_and_domain_score",
]
