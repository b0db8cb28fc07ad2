"""Write the built-in digits as two folders: labelled ones on paper, and unlabelled ones on photos.

python applications/digit_folders.py runs/demo
"""

import sys
from pathlib import Path

from PIL import Image

from keras_uda.data.digits import builtin_task

COUNT, SIDE = 500, 96


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(path)


folder, (paper, photos) = Path(sys.argv[1]), builtin_task()
for number in range(COUNT):
    save(paper.rows.array[number], folder / "paper" / str(paper.labels[number]) / f"{number}.png")
    save(photos.rows.array[number], folder / "photos" / f"{number}.png")
