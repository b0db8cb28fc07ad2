"""Signs that a target is made of fewer classes than the source."""

import numpy as np

from keras_uda.labelling.whitening import some_rows

_MOST_ROWS, _CLEARLY = 2000, 1.2


def has_fewer_groups(rows: np.ndarray, classes: int) -> bool:
    """Whether half as many clusters as classes describe the rows clearly better. Uses no source."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    rows = rows[some_rows(rows)[:_MOST_ROWS]]
    if classes < 3 or len(np.unique(rows, axis=0)) <= classes:
        return classes >= 3
    fewer, full = (
        silhouette_score(rows, KMeans(count, n_init=3, random_state=0).fit_predict(rows))
        for count in (-(-classes // 2), classes)
    )
    return bool(fewer > _CLEARLY * full)
