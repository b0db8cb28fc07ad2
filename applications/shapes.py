"""Write two folders to try `adapt` on: labelled drawings of shapes, and unlabelled painted ones.

    python applications/shapes.py runs/demo

The backgrounds are cut from two photographs that scikit-learn ships, by danielbuechele and
vultilion (CC BY 2.0).
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

COUNT, SIDE = 240, 256
# Each corner's distance from the centre.
SHAPES = {"circle": [1] * 60, "square": [1] * 4, "star": [1, 0.45] * 5, "triangle": [1] * 3}
random, photos = np.random.default_rng(0), load_sample_images().images


def corners(shape):
    radii = np.array(SHAPES[shape]) * random.uniform(0.28, 0.42)
    angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + random.random())
    points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return ((points + random.uniform(0.43, 0.57, 2)) * SIDE).ravel().tolist()


def drawing(shape):
    image = Image.new("RGB", (SIDE, SIDE), "white")
    ImageDraw.Draw(image).polygon(corners(shape), outline="black", width=int(random.integers(3, 8)))
    return image


def painting(shape):
    photo = photos[random.integers(len(photos))]
    top, left = (random.integers(size - SIDE) for size in photo.shape[:2])
    image = Image.fromarray(photo[top : top + SIDE, left : left + SIDE])
    ImageDraw.Draw(image).polygon(corners(shape), f"hsl({random.integers(360)}, 85%, 55%)")
    return image


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for number, shape in enumerate(random.choice(list(SHAPES), COUNT)):
        save(drawing(shape), folder / "drawings" / shape / f"{number}.jpg")
        save(painting(shape), folder / "photos" / f"{number}.jpg")
