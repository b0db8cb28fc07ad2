"""Train on frozen features before fine-tuning: a random head's gradients damage a backbone."""

import keras
import numpy as np

from keras_uda.common.console import Console
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.network.clones import clone_of, copy_heads
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step
from keras_uda.training.loop import Loop
from keras_uda.training.progress import ProgressBar
from keras_uda.training.schedule import Progress, Schedule


def train_heads(
    model: Step,
    source: Domain,
    target: Domain,
    changes: np.ndarray | None,
    seed: int,
    console: Console,
) -> None:
    """The domains hold the features of `model`'s backbone."""
    identity = keras.Sequential([keras.Input(source.rows.shape), keras.layers.Identity()])
    heads = clone_of(model, identity, "none", min_steps=model.settings.head_steps)
    copy_heads(model, heads)
    heads.compile()
    batch_size = replicas_of(heads).rounded_up(heads.settings.batch_size)
    schedule = Schedule.plan(max(len(source), len(target)), batch_size, heads.settings.min_steps)
    progress = Progress(seed, np.full(len(target), UNLABELLED))
    warmup = getattr(heads.settings, "warmup", 0.0)
    loop = Loop(heads, source, target, schedule, warmup, progress, changes=changes)
    with ProgressBar(console, "Training the heads first") as shown:
        shown.watch(source, target, progress)
        length = {"epochs": schedule.epochs, "steps": schedule.steps_per_epoch}
        loop.run(keras.callbacks.CallbackList([shown], model=heads, **length))
    copy_heads(heads, model)
