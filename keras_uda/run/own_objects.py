"""A backbone, a model or a method of the user's own, as a run's folder has to store it."""

from keras_uda.errors import InputError
from keras_uda.run.job import Job
from keras_uda.run.task import Task


def check_can_be_stored(job: Job, task: Task) -> None:
    """A function that is registered with Keras is stored by its name, and any other as code."""
    backbone = task.model.backbone if task.model else job.own.get("backbone")
    if backbone is None:
        return

    import keras

    from keras_uda.layers.traversal import sublayers
    from keras_uda.network.model_file import HOLDS_CODE

    registered = keras.saving.get_custom_objects().values()
    for layer in sublayers(backbone):
        if isinstance(layer, keras.layers.Lambda) and layer.function not in registered:
            raise InputError(f"This run's folder would not open again: {HOLDS_CODE}")


def classes_of(job: Job, task: Task) -> dict[str, type]:
    """The `custom_objects` that open the run's models."""
    import keras

    from keras_uda.backbones.copying import classes_in

    classes = classes_in(job.own["backbone"]) if "backbone" in job.own else {}
    classes |= classes_in(task.model.backbone) if task.model else {}
    if "method" in job.own:
        classes[keras.saving.get_registered_name(job.own["method"])] = job.own["method"]
    return classes
