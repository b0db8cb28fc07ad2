"""The pages' templates, which escape whatever they are given."""

import functools

import jinja2

from keras_uda.run.reporting.classes import count_in_words, rate_in_words


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_uda.run.reporting", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda value: "" if value is None else f"{value:.1%}"
    environment.filters["number"] = lambda value: "" if value is None else f"{value:.3f}"
    environment.filters["rough"] = lambda value: f"{value:.0%}"
    environment.filters |= {"count_in_words": count_in_words, "rate_in_words": rate_in_words}
    return environment.get_template(name)
