"""The verdict on healthy Office-31 runs, and on runs that are broken on purpose.

python benchmarks/verdicts.py --data_dir office31
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from keras_uda.pipeline.bench import Bench
from keras_uda.pipeline.job import configure
from keras_uda.pipeline.run import Run
from keras_uda.pipeline.task import read_task

UNRELATED_ROWS = 300


def digits():
    return (Image.fromarray(np.uint8(15 * each)) for each in load_digits().images)


def scenery():
    random = np.random.default_rng(0)
    for photo in itertools.cycle(load_sample_images().images):
        top, left = random.integers(np.array(photo.shape[:2]) - 160)
        yield Image.fromarray(photo[top : top + 160, left : left + 160])


def written(folder, images):
    folder.mkdir()
    for number, image in enumerate(itertools.islice(images, UNRELATED_ROWS)):
        image.save(folder / f"{number}.png")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--healthy", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    domains = [options.data_dir / name for name in ("amazon", "dslr", "webcam")]
    amazon, _, webcam = domains
    bench = Bench()
    with tempfile.TemporaryDirectory() as scratch:
        unrelated = [written(Path(scratch, make.__name__), make()) for make in (digits, scenery)]
        # With batch norm in the head, even this weight ends above source-only.
        cases = [
            (amazon, webcam, "mci", {"entropy_weight": 100.0, "head_batch_norm": normalised})
            for normalised in (True, False)
        ]
        pairs = [(amazon, target) for target in unrelated]
        pairs += itertools.permutations(domains, 2) if options.healthy else ()
        cases += [(*pair, method, {}) for pair in pairs for method in ("jcl", "mci")]
        for number, (source, target, method, flags) in enumerate(cases):
            places = {"source": source, "target": target, "output_dir": f"{scratch}/{number}"}
            job = configure(
                method=method, finetune="none", **{n: str(p) for n, p in places.items()}, **flags
            )
            verdict = Run(job, read_task(job), bench).measure()["verdict"]
            title = f"{source.name} to {target.name}, {method} {flags or ''}"
            print(f"{title}: {verdict['outcome']}", *verdict["warnings"], sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
