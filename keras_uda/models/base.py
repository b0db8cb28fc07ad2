"""The one training step, and the hooks that a method fills in."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from keras_uda.backbones.preset import PresetBackbone
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.layers import DomainBatchNorm
from keras_uda.layers.substitution import SubstitutingWrapper
from keras_uda.models.classifier import Classifier
from keras_uda.models.network import float32_sequence
from keras_uda.ops.tensors import Tensor, as_float
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings.base import AdaptationSettings
from keras_uda.training import fitting
from keras_uda.training.backends import Logs, backend
from keras_uda.training.optimizers import TwoRates


class Term(NamedTuple):
    """A loss term. The logs show `value`, and the loss gets `weight * value`."""

    value: Tensor
    weight: Tensor = 1.0


class Method(Classifier):
    """A method says which rows it wants (`draw`), what it minimises (`loss_terms`), and what it
    does after the optimiser (`update_state`), in `keras.ops`. It knows nothing of the backend.
    """

    needs_target: ClassVar[bool] = True

    def fit(
        self,
        source: Any,
        target: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        *,
        validation_data: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_freq: int | Collection[int] = 1,
    ) -> keras.callbacks.History:
        """Train on a labelled source and an unlabelled target. `compile()` is optional.

        Args:
            source: `(inputs, labels)`, a `tf.data.Dataset`, a `keras.utils.PyDataset`, a torch
                `Dataset` or `DataLoader`, or what `keras_uda.data.load` returns.
                Labels are integers or one-hot.
            target: the same kinds, or an array of inputs. Its labels are dropped unread.
            batch_size: rows of each domain in a step. By default that of the source's own
                batches, or else the `batch_size` setting.
            epochs: by default enough for the `min_steps` setting, and at least 5.
            steps_per_epoch: by default one pass over the larger domain.
            validation_data: labelled data of the same kinds, scored as the target domain.
            verbose, callbacks, initial_epoch, validation_freq: as in any Keras model.
        """
        return fitting.fit(
            self,
            source,
            target,
            batch_size,
            callbacks,
            validation_data,
            validation_freq,
            verbose=1 if verbose == "auto" else int(verbose),
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            initial_epoch=initial_epoch,
        )

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        """The rows of a step, under the names that `loss_terms` finds them by."""
        return {domain: sampler.shuffled(domain, step) for domain in (SOURCE, TARGET)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        raise NotImplementedError

    def update_state(self) -> None:
        """Runs after the optimiser has changed the weights."""

    @property
    def clusters_target(self) -> bool:
        """Whether the target needs pseudo-labels each epoch."""
        return False

    @property
    def clustering_encoder(self) -> Sequence[keras.Layer]:
        return list(self.encoder)

    def train_step(self, data: Batch) -> Logs:
        """One update. Returns the loss and each of its terms, unweighted."""
        batch = Batch(*keras.tree.map_structure(ops.convert_to_tensor, tuple(data)))
        trained = self.trainable_variables

        def objective() -> tuple[Tensor, Logs]:
            terms = self.loss_terms(batch)
            if penalties := [v.regularizer(v) for v in trained if v.regularizer]:
                terms["regularization"] = Term(sum(map(as_float, penalties)))
            loss = sum(term.weight * term.value for term in terms.values())
            values = {name: term.value for name, term in terms.items()}
            return self.optimizer.scale_loss(loss), {"loss": loss, **values}

        gradients, logs = backend().gradients(objective, trained, self.variables)
        backend().apply(self.optimizer, gradients, trained)
        self.update_state()
        self.steps_trained.assign(self.steps_trained + 1)
        return logs

    def build_training_state(self) -> None:
        self.steps_trained = self.add_weight(
            shape=(), dtype="int", initializer="zeros", trainable=False, name="steps_trained"
        )
        # A frozen backbone's features come from the cache, so the step starts at the neck.
        stages = [self.neck] if self.settings.finetune == "none" else [self.pooled, self.neck]
        if self._batch_norm_rule != "shared":
            separate = self._batch_norm_rule == "separate"
            stages = [
                built(DomainBatchNorm(stage, separate, name=f"{stage.name}_by_domain"))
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

        In training they are those of every replica's rows, like the batch's labels.
        """
        return self._encode([inputs], domain, training, encoder)[0]

    def update_statistics(self, inputs: Tensor, domain: str) -> None:
        """Show rows to batch norm, and keep nothing for a gradient."""
        backend().infer(lambda rows: self.encode(rows, domain), inputs)

    def encode_both(
        self, source: Tensor, target: Tensor, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        """The training features of both domains. Shared batch norm sees them as one batch."""
        if self._batch_norm_rule != "shared":
            sides = (source, SOURCE), (target, TARGET)
            return [self.encode(rows, domain, encoder=encoder) for rows, domain in sides]
        parts = [as_float(source), as_float(target)]
        if isinstance(self.backbone, PresetBackbone) and self.settings.finetune != "none":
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
            parts = self._through(stage, parts, domain, training)
        if training:  # From here on every replica works on the whole batch, as the losses need.
            parts = [backend().gather(part) for part in parts]
        return self._through(neck, parts, domain, training)

    def _through(
        self, stage: keras.Layer, parts: list[Tensor], domain: str, training: bool
    ) -> list[Tensor]:
        by_domain = {} if self._batch_norm_rule == "shared" else {"domain": domain}
        if len(parts) == 1:
            return [as_float(stage(parts[0], training=training, **by_domain))]
        outputs = stage(ops.concatenate(parts), training=training, **by_domain)
        return list(ops.split(as_float(outputs), len(parts)))

    def stage_outputs(
        self, inputs: Tensor, domain: str, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        """The backbone's features and the neck's, outside training."""
        outputs = [as_float(inputs)]
        for stage in encoder or self.encoder:
            outputs.append(self._through(stage, [outputs[-1]], domain, False)[0])
        return outputs[-2:]

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Term:
        losses = ops.sparse_categorical_crossentropy(labels, self.logits(features), True)
        return Term(ops.mean(losses))

    def make_discriminator(self, width: int, units: int) -> keras.Sequential:
        """A new network from rows of `width` to one logit, through two hidden layers."""
        hidden = [self.dense(units, f"discriminator_{n}", activation="relu") for n in range(2)]
        layers = [keras.Input((width,)), *hidden, self.dense(1, "discriminator_logit")]
        return float32_sequence(layers, "discriminator")

    def prepare_optimizer(self) -> TwoRates | None:
        """Build the optimiser. If it is the recipe's, give it the two rates and return it."""
        settings, variables = self.settings, self.trainable_variables
        if not self.optimizer.built:
            self.optimizer.build(variables)
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if not isinstance(optimizer, TwoRates):
            return None
        has_slow = settings.pretrained and settings.finetune != "none"
        slow = set(map(id, self.encoder[0].variables if has_slow else ()))
        optimizer.rate_shares = [settings.backbone_rate if id(v) in slow else 1 for v in variables]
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
        is_preset = isinstance(self.backbone, PresetBackbone) and self.backbone.pretrained
        if is_preset and self.settings.finetune == "none":
            fixed += self.backbone.variables
        left_out = set(map(id, fixed))
        return [variable for variable in self.variables if id(variable) not in left_out]

    @property
    def _batch_norm_rule(self) -> str:
        settings = self.settings
        return settings.batch_norm if isinstance(settings, AdaptationSettings) else "shared"


def built(wrapper: SubstitutingWrapper) -> SubstitutingWrapper:
    """Create the copies of a wrapper whose layer is already built."""
    wrapper.build(())
    return wrapper
