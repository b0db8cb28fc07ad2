"""The part of a method's docstring that follows from its settings."""

import textwrap

from keras_uda.models.base import Method
from keras_uda.settings import Settings
from keras_uda.settings.fields import rules

_TEMPLATE = """

    Args:
        backbone, num_classes, class_names, name, neck, reads_patches: as for `Method`.
        **settings: those that every method has, which docs/settings.md describes{others}

    Example:
        model = {name}.from_preset("resnet50", num_classes=source.num_classes)
        model.fit(source, target)
        probabilities = model.predict(target)  # (images, classes)
    """


def document(method: type[Method]) -> None:
    """Add the method's own settings to its docstring, each with its help and its default."""
    own = method.settings_class
    entries = [
        textwrap.fill(
            f"{name}: {rule.help} Default: {getattr(own, name)!r}.",
            100,
            initial_indent=" " * 8,
            subsequent_indent=" " * 12,
        )
        for name, rule in rules(own).items()
        if name not in rules(Settings)
    ]
    others = "\n".join([", and the following.", *entries]) if entries else "."
    summary = (method.__doc__ or "").rstrip()
    method.__doc__ = summary + _TEMPLATE.format(name=method.__name__, others=others)
