"""The `check` command."""

import dataclasses
from collections.abc import Sequence

from keras_uda.cli import flags
from keras_uda.common.framework import choose_backend, import_keras
from keras_uda.errors import InputError
from keras_uda.settings.fields import inherited
from keras_uda.settings.run import RunConfig


@dataclasses.dataclass(frozen=True)
class CheckFlags:
    backend: str | None = inherited(RunConfig, "backend", None)
    cpu_devices: int = inherited(RunConfig, "cpu_devices", 1)


def main(arguments: Sequence[str]) -> None:
    """Try this machine's GPUs, or its CPU: every method, saving, an export, several devices."""
    if not (options := flags.read(arguments, CheckFlags, "check", main)):
        return
    choose_backend(options.backend)
    import_keras()

    from keras_uda.run.device_check import run_checks

    print(f"{'Check':16}{'Result':9}{'Seconds':>7}  Detail")
    failed = []
    for name, state, detail, seconds in run_checks(options.cpu_devices):
        print(f"{name:16}{state:9}{seconds:7.0f}  {detail}", flush=True)
        failed += [name] if state == "FAILED" else []
    if failed:
        raise InputError(f"These checks failed: {'; '.join(failed)}.")
