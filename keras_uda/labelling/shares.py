"""Signs that a target is made of fewer classes than the source."""

import numpy as np

from keras_uda.data.sampling import breadth
from keras_uda.labelling.whitening import some_rows

_SURELY_NARROW, PERHAPS_NARROW = 0.5, 0.85
_MAX_ROWS, _ROWS_A_GROUP = 2000, 10
_HARDLY, _CLEARLY = 0.95, 1.2


def lacks_classes(rows: np.ndarray, shares: np.ndarray, source_counts: np.ndarray) -> bool:
    """A shift alone can make estimated shares somewhat unequal. The rows must then bear it out."""
    found = breadth(shares, source_counts)
    return found < _SURELY_NARROW or (
        found < PERHAPS_NARROW and _fewer_groups(rows, int(np.sum(source_counts > 0))) > _CLEARLY
    )


def shows_every_class(rows: np.ndarray, classes: int) -> bool:
    """Whether there are enough rows to tell, and they form as many groups as there are classes."""
    return (
        classes >= 3
        and len(rows) >= _ROWS_A_GROUP * classes
        and _fewer_groups(rows, classes) < _HARDLY
    )


def _fewer_groups(rows: np.ndarray, classes: int) -> float:
    """How much better half as many clusters as classes describe the rows. Uses no source."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    rows = rows[some_rows(rows)[:_MAX_ROWS]]
    if classes < 3:
        return 0.0
    if len(np.unique(rows, axis=0)) <= classes:
        return np.inf
    fewer, full = (
        silhouette_score(rows, KMeans(count, n_init=3, random_state=0).fit_predict(rows))
        for count in (-(-classes // 2), classes)
    )
    return float(fewer / max(full, 1e-9))
