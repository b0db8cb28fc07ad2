"""Which target images to ask a person about. To add a strategy, add it to `STRATEGIES`."""

from keras_uda.labelling.query.strategies import QueryStrategy, RandomSampling, VarianceReduction

__all__ = ["STRATEGIES", "QueryStrategy", "RandomSampling", "VarianceReduction"]

STRATEGIES: dict[str, QueryStrategy] = {
    "variance_reduction": VarianceReduction(),
    "random": RandomSampling(),
}
