"""Kill a run with SIGKILL at random moments, and compare its end with an undisturbed run's.

python benchmarks/kill_and_resume.py [--kills=20] [-- FLAGS OF keras-uda train]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import keras_uda  # noqa: F401  It lets Keras load the models.

PARTIAL = ".keras_uda-partial-*"


def start(folder, flags):
    flags = [*flags, "--method=jcl", "--checkpoint_seconds=0", f"--output_dir={folder}"]
    command = [sys.executable, "-m", "keras_uda", "train", "--nobaseline", *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "The run ended before it could be killed."
        time.sleep(0.001)


def kill_once(folder, flags, aim_at_a_write):
    """Returns whether a checkpoint was being written."""
    checkpoints = folder / "checkpoints" / "jcl"
    before, process = set(checkpoints.glob("*.npz")), start(folder, flags)
    wait_for(lambda: set(checkpoints.glob("*.npz")) - before, process)
    if not aim_at_a_write:
        time.sleep(random.uniform(0, 1))
    else:
        wait_for(lambda: any(checkpoints.glob(PARTIAL)), process)
    process.kill()
    process.wait()
    return any(checkpoints.glob(PARTIAL))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("flags", nargs="*", default=["--epochs=20"])
    options = parser.parse_args()
    kills, flags = options.kills, options.flags
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "killed"), Path(scratch, "undisturbed")
        in_writes = sum(kill_once(folders[0], flags, kill % 4 == 0) for kill in range(kills))
        assert not any(start(folder, flags).wait() for folder in folders)
        weights = [keras.saving.load_model(each / "model.keras").get_weights() for each in folders]
    same = all(np.array_equal(a, b) for a, b in zip(*weights, strict=True))
    print(f"{kills} kills, {in_writes} during a write. The weights are the same: {same}.")
    if not same:
        sys.exit(1)


if __name__ == "__main__":
    main()
