"""What a run is asked to do. Imports no framework, so that a mistake is reported at once."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keras_uda.common.roles import BASELINE, SOURCE, TARGET
from keras_uda.errors import InputError, check_choice
from keras_uda.run.own_method import load_method, names_a_file
from keras_uda.settings import FINE_TUNE, GAUSSIAN_PROCESS, METHODS, SOLVED_METHODS, Settings
from keras_uda.settings.base import READING, check_fits_a_model
from keras_uda.settings.fields import Rule, rules
from keras_uda.settings.presets import DEFAULT_BACKBONE, PRETRAINED, SMALL_CNN
from keras_uda.settings.run import (
    AUTO,
    AUTO_CANDIDATES,
    AUTO_WITHOUT_SOURCE,
    BY_CLASS,
    RunConfig,
    completed,
)

if TYPE_CHECKING:
    from keras_uda.adapters import Adapter

_OF_TRAINING = "epochs", "steps_per_epoch", "validator", "tensorboard", "checkpoint_seconds"
_LINEAR_PROBE = {"finetune": "none", "hidden_units": (), "unit_features": True}


@dataclasses.dataclass(frozen=True)
class Job:
    """Checked options.

    Attributes:
        plan: the settings of each method that the run trains.
        own: the options that are Python objects, which `config` and `plan` only name.
        command: the words that started the run, if a command did.
        for_small_model: the job to run instead if `model` turns out not to be pretrained.
        is_finish: whether it makes the next round of its folder, whatever the images are now.
        allows_fewer_labels: whether that round may lack the answers of images that are missing.
        tiles, detail_in_words: what `with_detail` has decided, and why.
        is_exact: whether it computes in float32, after 8 bits have proved too coarse.
    """

    config: RunConfig
    plan: Mapping[str, Settings]
    own: Mapping[str, Any]
    command: tuple[str, ...] | None = None
    for_small_model: "Job | None" = None
    is_finish: bool = False
    allows_fewer_labels: bool = False
    tiles: tuple[int, int] | None = None
    detail_in_words: str | None = None
    is_exact: bool = False

    def settings_of(self, method: str) -> Settings:
        """The settings that a method's model is made with. `plan` stays as it was asked for."""
        settings = self.plan[method]
        return dataclasses.replace(settings, precision="float32") if self.is_exact else settings

    @property
    def may_tile(self) -> bool:
        """Only a new model of a method that takes no steps reads the default backbone's patches."""
        is_default = self.backbone_name == DEFAULT_BACKBONE
        return is_default and self.config.method in SOLVED_METHODS and not self.config.student

    @property
    def adapter(self) -> "Adapter":
        """The method's own, or the default one beside a method that takes steps."""
        from keras_uda.classifier.adapter_inputs import adapter_for

        return adapter_for(self.plan.get(self.config.method), self.config.adapter)

    @property
    def fewer_labels_advice(self) -> str:
        return " Or finish without them: `allow_fewer_labels=True`." if self.is_finish else ""

    @property
    def seed(self) -> int:
        return next(iter(self.plan.values())).seed or 0

    @property
    def backbone_name(self) -> str:
        return DEFAULT_BACKBONE if self.config.backbone == AUTO else self.config.backbone or ""

    def settings_for_any(self) -> dict[str, Any]:
        """What the user has asked of every model, also of one that the run adds by itself."""
        asked = self.plan.get(BASELINE) or next(iter(self.plan.values()))
        exact = {"precision": "float32"} if asked.precision == "float32" else {}
        return {"seed": asked.seed, **{name: getattr(asked, name) for name in READING}, **exact}

    def with_config(self, **changes: Any) -> "Job":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **changes))


def configure(**options: Any) -> Job:
    """Check the options, and split them into the run's and those of each method that it trains."""
    given = {name: _as_flag_value(name, value) for name, value in options.items()}
    given = {name: value for name, value in given.items() if value is not None}
    if "model" in given:
        check_fits_a_model(given)
    if names_a_file(given.get("method")):
        given["method"] = load_method(given["method"], given.get("backend"))
    own = _take_objects(given)
    run_rules = rules(RunConfig)
    values = {
        name: run_rules[name].check(name, given.pop(name)) for name in run_rules if name in given
    }
    names: dict[str, Any] = {name: _name_of(own[name]) for name in run_rules if name in own}
    names.pop("class_names", None)
    names |= {"model": "given in Python"} if "model" in own else {}
    config = completed(RunConfig(**values | names), "backbone" in own)
    _check_all_apply(config, [name for name, value in given.items() if value])
    if config.backbone == AUTO and config.method not in SOLVED_METHODS:
        asked = {given.get("finetune", "auto"), given.get("augmentation", "auto")}
        if config.method == FINE_TUNE or asked - {"auto", "none"}:
            raise InputError("`backbone=auto` stays frozen. To fine-tune, name a backbone.")
        given["finetune"] = "none"
    if _is_source_free(config) and "method" in own and own["method"].needs_source:
        raise InputError(f"{config.method} needs the source's images. Give `source`.")
    if config.class_names and config.source and not config.model:
        raise InputError(
            "A `source` names its own classes. `class_names` is for a run without one, for the "
            "outputs of a `model`, or in Python for bare labels."
        )
    job = Job(config, _plan(config, given, own), own)
    if config.detail == "fine" and not job.may_tile:
        raise InputError(
            f"`detail=fine` needs the backbone {DEFAULT_BACKBONE} and a `method` that takes no "
            "steps, without a `student`. A given `model` keeps the detail that it has."
        )
    return job


def _as_flag_value(name: str, value: Any) -> Any:
    """A path, a list of paths or a dictionary of classes as text. Anything else stays as it is."""
    if name in BY_CLASS and isinstance(value, Mapping):
        return ",".join(f"{label}:{number}" for label, number in value.items()) or None
    is_several = name in (SOURCE, TARGET, "labels") and isinstance(value, list | tuple)
    if is_several and value and all(isinstance(each, str | os.PathLike) for each in value):
        return ",".join(map(os.fspath, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_source_free(config: RunConfig) -> bool:
    return config.source is None and config.target is not None


def _plan(config: RunConfig, given: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Settings]:
    """The settings of each method that the run trains, its baseline among them."""
    methods: Sequence[str] = [config.method]
    if config.method == AUTO:
        methods = AUTO_WITHOUT_SOURCE if _is_source_free(config) else AUTO_CANDIDATES
    classes = {
        name: own["method"].settings_class if "method" in own else METHODS[name][1]
        for name in methods
    }
    _check_names(given, config.method, {name for each in classes.values() for name in rules(each)})
    plan = {method: _settings(each, given) for method, each in classes.items()}
    is_pretrained = given.get("pretrained", "backbone" not in own and config.backbone != SMALL_CNN)
    # An untrained backbone can tell unknown things only once it has learnt the source.
    needs_baseline = config.baseline or (config.unknown == "yes" and not is_pretrained)
    if config.method in SOLVED_METHODS:
        if config.baseline and (config.model or not _is_source_free(config)):
            plan[BASELINE] = _settings(Settings, given | _LINEAR_PROBE)
    elif needs_baseline and BASELINE not in plan:
        # Training the backbone is all that fine_tune adds, so its baseline does without.
        unasked = {"finetune": "auto", "augmentation": "auto"} if config.method == FINE_TUNE else {}
        plan[BASELINE] = _settings(Settings, given | unasked)
    return plan


def rules_of(method: Any) -> dict[str, Rule]:
    """The rules of a method's settings, by its name or its class."""
    if not isinstance(method, str):
        return rules(method.settings_class)
    methods = AUTO_CANDIDATES if method == AUTO else (method,)
    return {name: rule for each in methods for name, rule in rules(METHODS[each][1]).items()}


def _take_objects(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that no flag could give, and return them."""
    names = SOURCE, TARGET, "method", "backbone", "augmentation", "class_names", "model"
    own = {n: given.pop(n) for n in names if n in given and not isinstance(given[n], str)}
    own |= {"groups": given.pop("groups")} if "groups" in given else {}
    if not isinstance(given.get("labels", ""), str):
        raise InputError("`labels` is the path of a run's to_label.csv, filled in, or several.")
    if "augmentation" in own:
        given["augmentation"] = "custom"
    if (method := own.get("method")) is not None:
        if not (isinstance(method, type) and hasattr(method, "settings_class")):
            raise InputError(
                "`method` must be a name, or a subclass of keras_uda.models.Method (the class, "
                f"and not a model). Received: {method!r}."
            )
        for name, (class_name, _) in METHODS.items():
            if method.__module__.startswith("keras_uda.") and method.__name__ == class_name:
                given["method"] = name
                del own["method"]
    if "backbone" in own and not hasattr(own["backbone"], "layers"):
        raise InputError(
            f"`backbone` must be a preset's name or a keras.Model. Received: {own['backbone']!r}."
        )
    if "backbone" in own and "image_size" in given:
        raise InputError("`image_size` is a preset's. Your own backbone's input gives the size.")
    return own


def _name_of(thing: Any) -> str:
    """What the records call an object. It must be the same in the next process."""
    if isinstance(thing, type):
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", thing.__name__).lower()
        return f"own_{name}" if name in (*METHODS, AUTO) else name
    return "your own backbone" if hasattr(thing, "layers") else "data given in Python"


def _check_all_apply(config: RunConfig, given: Collection[str]) -> None:
    """Refuse an option that would have no effect."""
    for name in _OF_TRAINING if config.method in SOLVED_METHODS else ():
        if getattr(config, name) != getattr(RunConfig, name):
            raise InputError(
                f"`{name}` does not apply to {config.method}, which takes no training steps. "
                "Remove it, or name another `method`."
            )
    if config.adapter and config.method != GAUSSIAN_PROCESS:
        raise InputError(
            f"`adapter` applies only to {GAUSSIAN_PROCESS}. Remove it, or the `method`."
        )
    preset = DEFAULT_BACKBONE if config.backbone == AUTO else config.backbone
    if spec := PRETRAINED.get(preset or ""):
        for name, applies in (("crop", spec.crops), ("pooling_power", "resnet" in spec.handle)):
            if name in given and not applies:
                raise InputError(f"`{name}` does not apply to the backbone {preset}. Remove it.")


def _check_names(given: Mapping[str, Any], method: str, known: set[str]) -> None:
    for name in given.keys() - known:
        owners = [each for each in METHODS if name in rules_of(each)]
        if not owners:
            check_choice("option", name, sorted({*rules(RunConfig), *known}))
        raise InputError(
            f"`{name}` is not a setting of {method}, but of: {', '.join(owners)}. "
            "Remove it, or change `method`."
        )
    if method == AUTO and "temperature" in given:
        raise InputError(
            "`temperature` means one thing to jcl and another to mcc. Name a `method`."
        )


def _settings(settings_class: type[Settings], given: Mapping[str, Any]) -> Settings:
    own = {name: value for name, value in given.items() if name in rules(settings_class)}
    settings = settings_class.from_recipe(**{"seed": 0, **own})
    settings.check_batch_size(settings.batch_size)
    return settings
