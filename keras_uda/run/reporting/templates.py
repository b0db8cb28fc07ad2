"""The report's template, which escapes whatever it is given."""

import functools

import jinja2

from keras_uda.labelling.page import templates
from keras_uda.run.reporting.classes import count_in_words, rate_in_words


@functools.cache
def template(name: str) -> jinja2.Template:
    own, shared = jinja2.PackageLoader("keras_uda.run.reporting", "pages"), templates()
    assert shared.loader is not None
    environment = shared.overlay(loader=jinja2.ChoiceLoader([own, shared.loader]))
    environment.filters["percent"] = lambda value: "" if value is None else f"{value:.1%}"
    environment.filters["number"] = lambda value: "" if value is None else f"{value:.3f}"
    environment.filters["rough"] = lambda value: f"{value:.0%}"
    environment.filters |= {"count_in_words": count_in_words, "rate_in_words": rate_in_words}
    return environment.get_template(name)
