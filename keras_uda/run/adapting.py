"""The front door. Imports no framework until the options are checked and the backend is chosen."""

from typing import TYPE_CHECKING, Any, cast

from keras_uda.common.console import open_console
from keras_uda.common.framework import choose_backend
from keras_uda.errors import InputError
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.reporting.summary import summary

if TYPE_CHECKING:
    from keras_uda.run.result import Result


def adapt(source: Any = None, target: Any = None, *, verbose: int = 1, **options: Any) -> "Result":
    """Train a classifier for an unlabelled target from a labelled source, and judge it.

    Args:
        source, target: whatever `keras_uda.data.load` or `Method.fit` takes. The target's
            labels, if any, only score. Without a source, the run starts from `model`, from
            `class_names`, or from the labels that come. Without both, the built-in digits task.
        verbose: 0 prints nothing.
        **options: the flags of `keras-uda adapt`, by the same names; see docs/settings.md.
            `method` may also be a subclass of `Method`, `backbone` a Keras model, which is copied
            and not changed, and `augmentation` a Keras layer. `model` may be what
            `Method.from_model` takes. `class_names` also names an array's labels, or that model's
            outputs. `groups` names each target image's patient, part or the like.
            Without `output_dir`, no run is left on disk.

    Returns:
        A `Result`, with the model, its probabilities `(target images, classes)` and the verdict.

    >>> result = adapt("studio", "field", output_dir="runs/field")  # doctest: +SKIP
    >>> result.verdict.outcome  # doctest: +SKIP
    'helped'
    """
    is_quiet = options.pop("quiet", False)
    job = configure_adapt(source=source, target=target, **options)
    if job.config.tensorboard and not job.config.output_dir:
        raise InputError("`tensorboard` needs an `output_dir` to write to.")
    choose_backend(job.config.backend)

    from keras_uda.run.run import run

    result = run(
        job,
        open_console(verbose and not is_quiet),
        bool(job.config.output_dir),
        lambda record: open_console(verbose).say("\n".join(summary(record))),
    )
    return cast("Result", result)  # `None` only on a cluster's other workers.
