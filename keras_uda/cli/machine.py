"""The commands that prepare a machine: `check` and `download`."""

from pathlib import Path

from keras_uda.backbones import hub
from keras_uda.cli.commands import Check, Download
from keras_uda.common.files import places
from keras_uda.common.framework import choose_backend, import_keras
from keras_uda.errors import InputError, check_choice
from keras_uda.settings.presets import PRETRAINED


def check(options: Check) -> None:
    choose_backend(options.backend)
    import_keras()

    from keras_uda.run.device_check import run_checks

    print(f"{'Check':16}{'Result':9}{'Seconds':>7}  Detail")
    failed = []
    for name, state, detail, seconds in run_checks(options.cpu_devices):
        print(f"{name:16}{state:9}{seconds:7.0f}  {detail}", flush=True)
        if state == "FAILED":
            failed.append(name)
    if failed:
        raise InputError(f"These checks failed: {'; '.join(failed)}.")


def download(options: Download) -> None:
    for name in (names := places(options.backbone)):
        check_choice("backbone", name, PRETRAINED)
    for name in names:
        hub.download(name, Path(options.output_dir).expanduser())
    print(f"Copy {options.output_dir} to that machine, and set {hub.FOLDER_VARIABLE} to its place.")
