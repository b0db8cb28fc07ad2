"""Kill a run with SIGKILL at 20 random moments, and compare its end with an undisturbed run's."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import keras_uda  # noqa: F401  It lets Keras load the models.

KILLS = 20


def start(folder):
    flags = ["--method=jcl", "--epochs=20", "--checkpoint_seconds=0", f"--output_dir={folder}"]
    command = [sys.executable, "-m", "keras_uda", "train", "--nobaseline", *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "The run ended before it could be killed."
        time.sleep(0.001)


def kill_once(folder, aim_at_a_write):
    """Returns whether a checkpoint was being written."""
    checkpoints = folder / "checkpoints" / "jcl"
    before, process = set(checkpoints.glob("*.npz")), start(folder)
    wait_for(lambda: set(checkpoints.glob("*.npz")) - before, process)
    time.sleep(random.uniform(0, 1))
    if aim_at_a_write:
        wait_for(lambda: any(checkpoints.glob(".partial-*")), process)
    process.kill()
    process.wait()
    return any(checkpoints.glob(".partial-*"))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "killed"), Path(scratch, "undisturbed")
        in_writes = sum(kill_once(folders[0], kill % 4 == 0) for kill in range(KILLS))
        assert not any(start(folder).wait() for folder in folders)
        weights = [keras.saving.load_model(each / "model.keras").get_weights() for each in folders]
    same = all(np.array_equal(a, b) for a, b in zip(*weights, strict=True))
    print(f"{KILLS} kills, {in_writes} during a write. The weights are the same: {same}.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
