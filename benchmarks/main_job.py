"""The main job as a user does it: adapt, 30 answers in the tool, Finish, and the SavedModel.

    python benchmarks/main_job.py SOURCE TARGET [flags of adapt]

The target's class folders give the answers. It fails unless the SavedModel agrees with `predict`
on every image of the target.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

COMMAND = [sys.executable, "-P", "-m", "keras_uda"]
ANSWERS, TOLERANCE = 30, 1e-3


def label_and_finish(run: Path) -> None:
    def call(route: str, body: object = None) -> dict:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            address + route, data, {"Content-Type": "application/json"}
        )
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    truth = {Path(row["path"]).name: Path(row["path"]).parent.name for row in predictions(run)}
    command = [*COMMAND, "label", run, "--nobrowser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tool:
        try:
            address = tool.stdout.readline().split()[-1]
            for _ in range(ANSWERS):
                while (state := call("state"))["progress"]["is_learning"]:
                    time.sleep(0.05)
                image = state["queue"][0]
                call("change", {"answers": [image | {"was": "", "label": truth[image["name"]]}]})
            finish = call("finish", {})["finish"]
            while finish["stage"] == "running":
                time.sleep(0.5)
                finish = call("state")["finish"]
            print(*finish["lines"], sep="\n")
            assert finish["stage"] == "done"
        finally:
            tool.kill()
    assert sum(json.loads((run / "results.json").read_text())["given"].values()) == ANSWERS


def compare_with_predict(run: Path, target: str) -> None:
    output = run.parent / "predictions.csv"
    subprocess.run([*COMMAND, "predict", run, target, f"--output={output}"], check=True)
    import tensorflow as tf

    served, rows, worst = tf.saved_model.load(run / "saved_model"), predictions(run.parent), 0.0
    for row in rows:
        found = served.classify_bytes([Path(row["path"]).read_bytes()])
        assert found["label"].numpy()[0].decode() == row["label"], row
        for name in ("confidence", "unknown_score"):
            worst = max(worst, float(np.abs(found[name][0] - float(row[name]))))
    print(f"On {len(rows)} images, the SavedModel differs from predict by at most {worst:.1e}.")
    assert worst < TOLERANCE


def predictions(folder: Path) -> list[dict[str, str]]:
    with (folder / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def main(source: str, target: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        subprocess.run(
            [*COMMAND, "adapt", source, target, f"--output_dir={run}", *flags], check=True
        )
        label_and_finish(run)
        compare_with_predict(run, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
