"""The labelling tool: how quick it is, and whether a sitting gives the model of a session.

    python benchmarks/labelling.py --parts speed
    python benchmarks/labelling.py --parts sitting --data_dir suite

`speed` drives Chromium on a made-up run. In `sitting`, a script gives 60 answers as the tool asks
for them, and `Result.labelling()` is then given the same ones.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from keras_uda.adapters import Features
from keras_uda.adapters.neighbours import unit
from keras_uda.data.images import ImageRows, content_digests
from keras_uda.data.sampling import content_order, target_sample
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.labelling.tool import Tool
from keras_uda.settings.run import RunConfig

WIDTH, SOURCE_ROWS_A_CLASS = 3072, 32
# From a click to the moment at which the next picture has been decoded.
TIMED_CLICK = """number => new Promise(resolve => {
  const started = performance.now();
  new MutationObserver(() => resolve(performance.now() - started))
    .observe(document.getElementById("picture"), { attributeFilter: ["data-image"] });
  document.getElementById("choices").children[number].click();
})"""


def write_run(folder, count, classes):
    rng, encoded = np.random.default_rng(0), io.BytesIO()
    blocks = rng.integers(256, size=(6, 8, 3), dtype="uint8")
    Image.fromarray(blocks).resize((640, 480)).save(encoded, "jpeg")
    paths = [str(folder / f"{row}.jpg") for row in range(count + 4 * classes)]
    for path in paths:  # A decoder passes over what follows the picture.
        Path(path).write_bytes(encoded.getvalue() + path.encode())
    digests, names = content_digests(ImageRows(paths)), [f"class {n}" for n in range(classes)]
    sample = target_sample(content_order(digests[:count], 0), None)
    centres, labels = rng.normal(size=(classes, WIDTH)), np.arange(SOURCE_ROWS_A_CLASS * classes)
    source, target = (
        np.float32(unit(centres[rows % classes] + rng.normal(shift, 4, (len(rows), WIDTH))))
        for rows, shift in ((labels, 0), (sample, 2))
    )
    examples = [
        {paths[row]: digests[row].tobytes().hex() for row in rows}
        for rows in np.arange(count, len(paths)).reshape(classes, -1)
    ]
    pool = Pool(
        config=RunConfig(),
        plan={"jcl": {"seed": 0}},
        command=None,
        features=Features(target, classes, None, source, labels % classes),
        paths=[paths[row] for row in sample],
        digests=digests[sample],
        population=Population(sample, np.ones(len(sample), bool), sample),
        blanks=np.zeros((0, 1), np.float32),
        baseline_logits=None,
        class_names=names,
        origins={name: name for name in names},
        locked=[],
        draw=Draw(0, 0),
        asked=[],
        target_size=count,
        is_pretrained=True,
        is_final=False,
        directory=str(folder),
        folder=str(folder),
        examples=examples,
        reading={"source": {}, "target": {}},
        can_be_opened=True,
    )
    write_pool(folder, pool, folder)


def speed(options, folder):
    from playwright.sync_api import sync_playwright

    write_run(folder, options.images, options.classes)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-m", "keras_uda", "label", str(folder), "--nobrowser"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                page.goto(process.stdout.readline().split()[-1], wait_until="commit")
                page.wait_for_selector("body[data-ready]")
                print(
                    f"The page is usable {time.perf_counter() - started:.1f} s after the command."
                )
                times = []
                for _ in range(options.answers // 2):
                    time.sleep(options.pause)
                    page.wait_for_selector("body[data-ready]")
                    row = int(page.inner_text("#name").rpartition("\u2068")[2].partition(".")[0])
                    times.append(page.evaluate(TIMED_CLICK, row % options.classes) / 1000)
            finally:
                process.kill()
    print(
        f"The next image shows after {np.median(times):.3f} s ({min(times):.3f} to "
        f"{max(times):.3f}), while the model refits."
    )


def sitting(options, folder):
    from keras_uda import adapt
    from keras_uda.common.console import SILENT
    from keras_uda.run.next_round import next_round
    from keras_uda.run.run import run
    from keras_uda.settings.benchmarks import suite_tasks

    tasks = {task["data_dir"]: task for task in suite_tasks(options.data_dir) if "skew" not in task}
    for place, task in tasks.items():
        source, target = (str(place / task[role]) for role in ("source", "target"))
        shared = {"backbone": options.backbone, "baseline": False, "verbose": 0}
        first = adapt(source, target, output_dir=folder / place.name, **shared)
        session = adapt(source, target, **shared).labelling()
        with contextlib.closing(Tool(folder / place.name)) as tool:
            for _ in range(options.answers):
                while (state := tool.state("script"))["progress"]["is_learning"]:
                    time.sleep(0.02)
                image = state["queue"][0]
                path = tool.session.pool.paths[tool.session.images.by_hash[image["id"]][0]]
                tool.change([image | {"was": "", "label": Path(path).parent.name}])
                # A session must have asked about an image to count it as its own choice.
                session.ask(1 if image["purpose"] == "check" else 1000, image["purpose"])
                session.answer({path: Path(path).parent.name})
        with next_round(folder / place.name) as job:
            ours, theirs = run(job, SILENT, True), session.result()
        print(
            f"{place.name} | {ours.record['given']} | {state['progress']['headline']} | "
            f"{first.record['target_accuracy']:.1%} to {ours.record['target_accuracy']:.1%} | "
            f"probabilities differ by {np.abs(ours.probabilities - theirs.probabilities).max()}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=("speed", "sitting"), default=["speed"])
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--backbone", default="auto")
    for name, default in (("images", 10_000), ("classes", 100), ("answers", 60)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--pause", type=float, default=0.7, help="seconds between answers")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            (speed if part == "speed" else sitting)(options, Path(folder))


if __name__ == "__main__":
    main()
