"""Fit a `ReliabilityPrior` by its marginal likelihood, for `trust.py`."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from keras_uda.evaluation.reliability.reference import GRID, ReliabilityPrior, margins_of

# A target counts as so many images at most, so that no curve need fit a large one exactly.
BINS, MAX_IMAGES = 8, 100


def binned(margins, is_right):
    """`(3, BINS)`: the mean margin, the images and the right answers."""
    found = np.zeros((3, BINS))
    for place, rows in enumerate(np.array_split(np.argsort(margins), BINS)):
        found[:, place] = margins[rows].sum() / max(len(rows), 1), len(rows), is_right[rows].sum()
    return found


def outcomes(state):
    predicted, rows = state.logits.argmax(axis=1), state.is_new
    margins = margins_of(state.reference.logits, predicted)
    found = binned(margins[rows], (predicted == state.truth)[rows])
    found[1:] *= min(MAX_IMAGES / rows.sum(), 1)
    return found


@jax.jit
@jax.value_and_grad
def surprise(constants, terms, trials, scored, weights):
    """At the answers on the unlabelled images, after the trials of the taught ones."""
    intercepts = (terms @ constants[:3])[:, None] + constants[6] * GRID[0]
    slopes = jnp.exp((terms @ constants[3:6])[:, None] + constants[7] * GRID[1])

    def likelihoods(bins, offset):
        margins, images, right = (bins[:, None, row] for row in range(3))
        odds = intercepts[..., None] + offset + slopes[..., None] * margins
        return jnp.sum(right * odds - images * jax.nn.softplus(odds), axis=2)

    belief = jax.nn.log_softmax(likelihoods(trials, constants[8]) - np.sum(GRID**2, axis=0) / 2)
    each = jax.nn.logsumexp(belief + likelihoods(scored, 0.0), axis=1)
    return -each @ weights / weights.sum() + 0.005 * constants @ constants


def fitted_priors(states):
    """The prior of all families, and for each family that of the others. Families weigh alike."""
    references, families = [each.reference for each in states], np.array([s.family for s in states])
    arrays = (
        np.array([each.terms for each in references]),
        np.array([binned(each.trial_margins, each.trials_right) for each in references]),
        np.array(list(map(outcomes, states))),
    )
    names, members, sizes = np.unique(families, return_inverse=True, return_counts=True)

    def fitted(weights):
        def objective(constants):
            return tuple(np.asarray(each, float) for each in surprise(constants, *arrays, weights))

        start = np.array([0, 0, 0, 0, 0, 0, 1, 0.5, 0])
        found = (
            minimize(objective, start, jac=True, method="L-BFGS-B", tol=2e-6).x.round(2).tolist()
        )
        return ReliabilityPrior(tuple(found[:3]), tuple(found[3:6]), tuple(found[6:8]), found[8])

    weights = 1 / sizes[members]
    return fitted(weights), {str(name): fitted(weights * (families != name)) for name in names}
