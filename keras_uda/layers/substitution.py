"""Run a layer on other variables than its own.

Swapping variables, where the usual way is to clone layers, works for any model: nested,
subclassed, or without a config.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras

from keras_uda.ops.tensors import Tensor

Result = TypeVar("Result")


def run_on_values(
    function: Callable[[], Result], variables: Sequence[keras.Variable], values: Sequence[Tensor]
) -> tuple[Result, dict[int, Tensor]]:
    """Call `function` as if `variables` held `values`, and leave the variables untouched.

    Returns its result, and what it assigned, by position in `variables`.
    """
    scope = keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True)
    before = [scope.get_current_value(variable) for variable in variables]
    with scope:
        result = function()
    after = [scope.get_current_value(variable) for variable in variables]
    return result, {index: new for index, new in enumerate(after) if new is not before[index]}


def activation_losses(layer: keras.Layer) -> list[Tensor]:
    """What `add_loss` and activity regularisers gave in the layer's latest call."""
    # Keras lists the weights' penalties behind them.
    losses = layer.losses
    return list(losses[: len(losses) - sum(bool(w.regularizer) for w in layer.trainable_weights)])


class SubstitutingWrapper(keras.layers.Wrapper):
    """A layer that owns copies of some of another layer's weights, and can run it on them."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        # Under a mixed policy the copies would be rounded on their way through.
        super().__init__(layer, **{**kwargs, "dtype": "float32", "autocast": False})
        self.copies: list[keras.Variable] = []

    def originals(self) -> list[keras.Variable]:
        """The weights to copy, in the order of `layer.weights`."""
        raise NotImplementedError

    def learned(self) -> list[keras.Variable]:
        """The originals whose copies the optimiser trains."""
        return []

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.layer.built:
            self.layer(keras.Input(input_shape[1:]))
        learned = {id(weight) for weight in self.learned()}
        for number, original in enumerate(self.originals()):
            copy = self.add_weight(
                shape=original.shape,
                dtype=original.dtype,
                initializer=lambda shape, dtype, original=original: original.numpy().copy(),
                trainable=id(original) in learned,
                autocast=False,
                name=f"{original.name}_{number}",
            )
            copy.trainable = copy.trainable and original.trainable
            self.copies.append(copy)

    def pairs(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Each original weight with its copy."""
        return list(zip(self.originals(), self.copies, strict=True))

    def reset(self) -> None:
        """Set the copies to the layer's present weights."""
        for original, copy in self.pairs():
            # On JAX the two would otherwise share a buffer, which `predict` then donates twice.
            copy.assign(original.numpy().copy())

    def call_on_copies(self, *args: Any, **kwargs: Any) -> Tensor:
        """Call the layer. It reads the copies, and what it writes goes to them."""
        copy_of = {id(original): copy for original, copy in self.pairs()}
        variables = self.layer.variables
        holders = [copy_of.get(id(variable), variable) for variable in variables]
        (outputs, losses), updates = run_on_values(
            lambda: (self.layer(*args, **kwargs), activation_losses(self.layer)), variables, holders
        )
        # In a stateless scope, Keras would count the very same tensor for both layers.
        for loss in losses:
            self.add_loss(keras.ops.copy(loss))
        for index, value in updates.items():
            holders[index].assign(value)
        return outputs

    def compute_output_spec(self, inputs: keras.KerasTensor, **kwargs: Any) -> Any:
        return self.layer.compute_output_spec(inputs)
