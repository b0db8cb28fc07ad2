"""The one training step, and the hooks that a method fills in."""

import contextvars
import itertools
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import keras
import numpy as np
from keras import ops

from keras_uda.backbones.preset import PresetBackbone
from keras_uda.backbones.side_by_side import presets_in
from keras_uda.common.console import Console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.domain import Domain
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.errors import InputError
from keras_uda.layers import DomainBatchNorm
from keras_uda.layers.low_rank import LowRank
from keras_uda.layers.substitution import SubstitutingWrapper, activation_losses
from keras_uda.layers.traversal import without
from keras_uda.network.metrics import cross_entropy, is_plain_cross_entropy, with_our_accuracy
from keras_uda.network.network import Network
from keras_uda.network.optimizers import TwoRates, inverse_decay, make_optimizer, portable_config
from keras_uda.network.runtime.backends import Logs, backend
from keras_uda.network.runtime.modes import Change, changed, training_changes
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.ops.tensors import Tensor, as_float
from keras_uda.settings.base import AdaptationSettings

Result = TypeVar("Result")
# While a loss is computed: each stage's `activation_losses`, summed, for each of its passes.
# Replicas run in threads, and each has its own.
_ADDED_LOSSES = contextvars.ContextVar[dict[str, list[Tensor]] | None]("added", default=None)


class Term(NamedTuple):
    """A loss term. The logs show `value`, and the loss gets `weight * value`.

    Args:
        value, weight: scalars.

    >>> Term(2.0, weight=0.1).weight
    0.1
    """

    value: Tensor
    weight: Tensor = 1.0


class Update(NamedTuple):
    """One use of the optimiser, for a method that makes several in a step.

    Args:
        terms: a function like `loss_terms`, from a batch to each `Term` by its name.
        layers: those that it trains; by default all.

    Example:
        return [Update(self.loss_terms), Update(self.discrepancy, [self.classifier])]
    """

    terms: Callable[[Batch], dict[str, Term]]
    layers: Sequence[keras.Layer] | None = None


class Step(Network):
    """A network with an optimiser, which can take a step. `Method` adds the loop around it."""

    needs_target: ClassVar[bool] = True
    # Without it, a model that has already learnt can be fitted to a target alone.
    needs_source: ClassVar[bool] = True
    # From a run's progress, 0 to 1, to the share of the first learning rate that is left.
    rate_decay = staticmethod(inverse_decay)
    # `fit`'s `class_weight`, as a vector.
    class_weights: np.ndarray | None = None
    # Whether the user has labelled some of the present target, to train on.
    has_given_labels = False
    # Whether the target needs pseudo-labels each epoch.
    clusters_target = False

    # Whether this is the copy in which the heads train first. Updates of the backbone then wait.
    is_training_heads = False

    @property
    def has_learnt(self) -> bool:
        return bool(self.learnt.is_inherited or (self.built and self.steps_trained.numpy()))

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        """The rows of a step, under the names that `loss_terms` finds them by."""
        return {domain: sampler.shuffled(domain, step) for domain in (SOURCE, TARGET)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        raise NotImplementedError

    def updates(self, batch: Batch) -> Sequence[Update]:
        """A step's updates, in order. Each sees the weights that the one before has left."""
        return [Update(self.loss_terms)]

    def solve(self, source: Domain | None, target: Domain, console: Console) -> dict[str, float]:
        """Set the weights at once. Returns the logs."""
        raise NotImplementedError

    def update_state(self) -> None:
        """Runs after the optimiser has changed the weights."""

    @property
    def clustering_encoder(self) -> Sequence[keras.Layer]:
        return list(self.encoder)

    def train_step(self, data: Batch) -> Logs:
        """Returns the first update's loss, and each term, unweighted, as it first comes up."""
        batch = Batch(*keras.tree.map_structure(ops.convert_to_tensor, tuple(data)))
        trainable = self.trainable_variables
        logs: Logs = {}
        with changed(self._freezing_changes()):
            for update in self.updates(batch):
                logs = self._apply(update, batch, trainable) | logs
            self.update_state()
        self.steps_trained.assign(self.steps_trained + 1)
        return logs

    def _apply(self, update: Update, batch: Batch, trainable: list[keras.Variable]) -> Logs:
        trained = trainable
        if update.layers is not None:
            wanted = {id(variable) for layer in update.layers for variable in layer.variables}
            if not wanted.isdisjoint(map(id, self.frozen.adapted)):
                wanted |= set(map(id, self.adapters.weights))
            trained = [variable for variable in trainable if id(variable) in wanted]
        if not trained and self.is_training_heads:
            return {}
        if not trained:
            raise InputError(
                f"{type(self).__name__} adapts the features, and nothing before the classifier "
                f"trains. Set `finetune`{'' if self.has_given_neck else ' or `hidden_units`'}."
            )

        def objective() -> tuple[Tensor, Logs]:
            added: dict[str, list[Tensor]] = {}
            terms = _with_added_losses(added, update.terms, batch)
            penalties = [sum(passes) / len(passes) for passes in added.values()]
            if penalties := penalties + [v.regularizer(v) for v in trained if v.regularizer]:
                terms["regularization"] = Term(sum(map(as_float, penalties)))
            loss = sum(term.weight * term.value for term in terms.values())
            values = {name: term.value for name, term in terms.items()}
            return self.optimizer.scale_loss(loss), {"loss": loss, **values}

        # Low-rank adapters get their gradients from those of the kernels that they change.
        others = without(trained, self.adapters.weights) if self.frozen.adapted else trained
        kernels = self.frozen.adapted if len(others) < len(trained) else []
        gradients, logs = backend().gradients(objective, kernels + others, self.variables)
        if not kernels:
            backend().apply(self.optimizer, gradients, trained, trainable)
            return logs
        low, factors = zip(*self.adapters.gradients(gradients[: len(kernels)]), strict=True)
        before, gradients = self.adapters.products(), [*low, *gradients[len(kernels) :]]
        backend().apply(self.optimizer, gradients, [*factors, *others], trainable)
        self.adapters.merge(kernels, before)
        return logs

    def training_changes(self, synchronize: bool) -> list[Change]:
        """What makes the layers behave as they do in training; see `changed`."""
        changes = training_changes(self, self.backbone, self.settings.precision, synchronize)
        return changes + self._freezing_changes()

    def _freezing_changes(self) -> list[Change]:
        return [] if self.is_frozen else self.frozen.changes()

    def build_training_state(self) -> None:
        self.steps_trained = self.add_weight(
            shape=(), dtype="int", initializer="zeros", trainable=False, name="steps_trained"
        )
        if self.settings.finetune == "lora":
            kernels = self.frozen.adapted
            may_train = self.frozen.needs_unfreezing or all(each.trainable for each in kernels)
            if not (kernels and may_train):
                raise InputError(
                    "`finetune=lora` needs a transformer whose MultiHeadAttention layers are not "
                    "frozen. For another backbone, choose last or all."
                )
            self.adapters = LowRank(kernels, self.seed_for("adapters"), name="adapters")
        stages = [self.neck] if self.is_frozen else [self.pooled, self.neck]
        if self._batch_norm_rule != "shared":
            separate = self._batch_norm_rule == "separate"
            stages = [
                build_copies(DomainBatchNorm(stage, separate, name=f"{stage.name}_by_domain"))
                for stage in stages
            ]
        self.encoder = stages

    def encode(
        self,
        inputs: Tensor,
        domain: str,
        training: bool = True,
        encoder: Sequence[keras.Layer] | None = None,
    ) -> Tensor:
        """The float32 features of one domain's rows, by `self.encoder` or a stand-in for it.

        They are those of every replica's rows, like the batch's labels.
        """
        return self._encode([inputs], domain, training, encoder)[0]

    def update_statistics(self, inputs: Tensor, domain: str) -> None:
        """Update batch norm's statistics with these rows, without a gradient."""
        backend().infer(lambda rows: _with_added_losses(None, self.encode, rows, domain), inputs)

    def encode_both(
        self, source: Tensor, target: Tensor, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        """The training features of both domains. Shared batch norm sees them as one batch."""
        if self._batch_norm_rule != "shared":
            sides = (source, SOURCE), (target, TARGET)
            return [self.encode(rows, domain, encoder=encoder) for rows, domain in sides]
        parts = [as_float(source), as_float(target)]
        if isinstance(self.backbone, PresetBackbone) and source.shape[1:] != target.shape[1:]:
            parts = [self.backbone.resize(images) for images in parts]
        return self._encode(parts, TARGET, True, encoder)

    def _encode(
        self,
        parts: list[Tensor],
        domain: str,
        training: bool,
        encoder: Sequence[keras.Layer] | None,
    ) -> list[Tensor]:
        *backbone, neck = encoder or self.encoder
        for stage in backbone:
            parts = self._call_stage(stage, parts, domain, training)
        # From here on every replica works on the whole batch, as the losses need.
        parts = [backend().gather(part) for part in parts]
        return self._call_stage(neck, parts, domain, training)

    def _call_stage(
        self, stage: keras.Layer, parts: list[Tensor], domain: str, training: bool
    ) -> list[Tensor]:
        by_domain = {} if self._batch_norm_rule == "shared" else {"domain": domain}
        rows = parts[0] if len(parts) == 1 else ops.concatenate(parts)
        outputs = stage(rows, training=training, **by_domain)
        added, is_own = _ADDED_LOSSES.get(), any(stage is each for each in self.encoder)
        if added is not None and is_own and (losses := activation_losses(stage)):
            own: Tensor = sum(ops.sum(as_float(loss)) for loss in losses)
            added.setdefault(stage.name, []).append(ops.mean(backend().gather(own[None])))
        if len(parts) == 1:
            return [as_float(outputs)]
        edges = itertools.accumulate((ops.shape(part)[0] for part in parts), initial=0)
        return [as_float(outputs[first:last]) for first, last in itertools.pairwise(edges)]

    def stage_outputs(
        self, inputs: Tensor, domain: str, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        """The backbone's features and the neck's, outside training."""
        outputs = [as_float(inputs)]
        for stage in encoder or self.encoder:
            outputs.append(self._call_stage(stage, [outputs[-1]], domain, False)[0])
        return outputs[-2:]

    def cross_entropy(
        self,
        features: Tensor,
        labels: Tensor,
        head: Callable[[Tensor], Tensor] | None = None,
        smoothing: float = 0.0,
    ) -> Term:
        """The mean cross-entropy of the classifier, or of another `head` that gives logits.

        `smoothing` is the share of a label that goes to all classes (Szegedy et al., 2016).
        """
        logits = (head or self.logits)(features)
        losses = ops.sparse_categorical_crossentropy(labels, logits, True)
        if smoothing:
            losses = (1 - smoothing) * losses - smoothing * ops.mean(ops.log_softmax(logits), 1)
        if self.class_weights is not None:
            losses = losses * ops.take(self.class_weights, labels)
        return Term(ops.mean(losses))

    def compile(
        self, optimizer: Any = None, loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in any Keras model, but everything is optional.

        An `optimizer` of your own replaces the recipe's, with its two rates and its decay.
        `loss` and `metrics` serve `evaluate` and validation; training minimises the method's terms.
        """
        if loss is not None and not is_plain_cross_entropy(loss):
            warnings.warn(
                "`loss` is used only by evaluate() and validation. "
                "Training minimises the method's own terms.",
                stacklevel=2,
            )
        steps = kwargs.get("steps_per_execution", 1)
        if not isinstance(steps, int) or steps < 1:
            raise InputError(f"steps_per_execution must be at least 1. Received: {steps!r}.")
        # In a plain object, which Keras neither tracks nor saves.
        self.compile_arguments = types.SimpleNamespace(loss=loss, metrics=metrics, **kwargs)
        self._compile(optimizer)

    def compile_again(self) -> None:
        """Compile with the same arguments, for other variables. A built optimiser starts afresh."""
        optimizer = self.optimizer
        if optimizer.built:
            optimizer = type(optimizer).from_config(optimizer.get_config())
        self._compile(optimizer)

    def _compile(self, optimizer: Any) -> None:
        settings, options = self.settings, dict(vars(self.compile_arguments))
        with replicas_of(self).scope():
            optimizer = keras.optimizers.get(optimizer) or make_optimizer(settings)
            is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
            if settings.precision == "float16" and not is_scaled:
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            options["loss"] = options["loss"] or cross_entropy
            options["metrics"] = with_our_accuracy(options["metrics"])
            super().compile(optimizer, **options)
        self.predictor.forget_compiled()

    def get_compile_config(self) -> dict[str, Any]:
        config = portable_config(super().get_compile_config())
        if config:  # Keras would store what `auto` meant on this machine.
            config["jit_compile"] = getattr(self.compile_arguments, "jit_compile", "auto")
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def prepare_optimizer(self) -> TwoRates | None:
        """Build the optimiser. If it is the recipe's, give it the two rates and return it."""
        settings, variables = self.settings, self.trainable_variables
        if not self.optimizer.built:
            self.optimizer.build(variables)
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if not isinstance(optimizer, TwoRates):
            return None
        has_slow = settings.pretrained and not self.is_frozen
        slow = set(map(id, self.encoder[0].variables if has_slow else ()))
        slow |= set(map(id, self.adapters.weights if slow and self.frozen.adapted else ()))
        optimizer.rate_shares = [settings.backbone_rate if id(v) in slow else 1 for v in variables]
        optimizer.rate_decay = self.rate_decay
        return optimizer

    def reset_copies(self) -> None:
        """Start the source's batch norm and any key encoder from the present weights."""
        for layer in self.layers:
            if isinstance(layer, SubstitutingWrapper):
                layer.reset()

    @property
    def changing_variables(self) -> list[keras.Variable]:
        """All that a run can change or has drawn at random, with the seeds' state."""
        fixed = list(self.metrics_variables)
        is_preset = presets_in(self.backbone) and self.backbone.pretrained
        if is_preset and self.is_frozen:
            fixed += self.backbone.variables
        return without(self.variables, fixed)

    @property
    def _batch_norm_rule(self) -> str:
        settings = self.settings
        return settings.batch_norm if isinstance(settings, AdaptationSettings) else "shared"


def _with_added_losses(
    added: dict[str, list[Tensor]] | None, function: Callable[..., Result], *arguments: Any
) -> Result:
    token = _ADDED_LOSSES.set(added)
    try:
        return function(*arguments)
    finally:
        _ADDED_LOSSES.reset(token)


def build_copies(wrapper: SubstitutingWrapper) -> SubstitutingWrapper:
    """The wrapper, with its copies of a layer that is already built."""
    wrapper.build(())
    return wrapper
