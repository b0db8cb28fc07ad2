"""Give a task's domains the changes that were made in the labelling tool."""

import dataclasses
import os

import numpy as np

from keras_uda.common.roles import UNLABELLED
from keras_uda.data import Domain
from keras_uda.data.classes import Listing, class_key
from keras_uda.data.images import ImageRows, content_digests
from keras_uda.data.loading import domain_of, pooled
from keras_uda.labelling.edits import Edits


def edited_source(source: Domain, edits: Edits) -> Domain:
    """Without the images of a removed class."""
    source = _renamed(source, edits, keeps_removed=False)
    if source.labels is None or np.all(source.labels != UNLABELLED) or not edits.renamed:
        return source
    return source.subset(np.flatnonzero(source.labels != UNLABELLED))


def edited_target(target: Domain, edits: Edits) -> Domain:
    """With the added images, as far as they are still what was labelled."""
    paths = [p for p in edits.added_images if os.path.isfile(p) and p not in (target.paths or ())]
    digests = (each.tobytes().hex() for each in content_digests(ImageRows(paths)))
    paths = [p for p, digest in zip(paths, digests, strict=True) if digest == edits.added_images[p]]
    if paths and isinstance(target.rows, ImageRows):
        target = pooled([target, domain_of(Listing(paths, [None] * len(paths)))])
    return _renamed(target, edits, keeps_removed=True)


def _renamed(domain: Domain, edits: Edits, keeps_removed: bool) -> Domain:
    if not edits.renamed or domain.labels is None or domain.class_names is None:
        return domain
    renamed = {class_key(old): new for old, new in edits.renamed.items()}
    names = [
        renamed.get(class_key(old), old) or (old if keeps_removed else None)
        for old in domain.class_names
    ]
    kept = tuple(dict.fromkeys(filter(None, names)))
    numbers = np.array([*(kept.index(name) if name else UNLABELLED for name in names), UNLABELLED])
    return dataclasses.replace(
        domain, labels=numbers[domain.labels], class_names=kept, class_ids=None
    )
