"""Find the layers inside a layer. Keras lists them publicly only for models, and one level deep."""

from collections.abc import Iterable, Iterator

import keras


def sublayers(root: keras.Layer) -> list[keras.Layer]:
    """`root` and every layer below it, each once, parents first."""
    found: dict[int, keras.Layer] = {}

    def visit(layer: keras.Layer) -> None:
        if id(layer) not in found:
            found[id(layer)] = layer
            children = layer.layers if isinstance(layer, keras.Model) else _layers_in(vars(layer))
            for child in children:
                visit(child)

    visit(root)
    return list(found.values())


def batch_norms(root: keras.Layer) -> list[keras.layers.BatchNormalization]:
    """Every batch norm layer in `root`."""
    norm = keras.layers.BatchNormalization
    return [layer for layer in sublayers(root) if isinstance(layer, norm) and layer.built]


def is_float32(root: keras.Layer) -> bool:
    """Whether every layer in `root` computes in float32."""
    return all(layer.compute_dtype == "float32" for layer in sublayers(root))


def without(
    variables: Iterable[keras.Variable], others: Iterable[keras.Variable]
) -> list[keras.Variable]:
    """The variables that are not among the others, in order. `==` would compare their values."""
    left_out = set(map(id, others))
    return [variable for variable in variables if id(variable) not in left_out]


def _layers_in(value: object) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _layers_in(member)
