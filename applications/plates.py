"""Draw metal plates with small defects, adapt to them, and write the README's picture of maps.

python applications/plates.py runs/plates docs/maps.jpg
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import keras_uda
from keras_uda.data.pictures import jpeg_of

SIDE, CLASSES = 256, ("good", "scratch", "dent")
random = np.random.default_rng(0)


def plate(kind, light):
    grain = gaussian_filter(random.normal(0, 30, (SIDE, SIDE)), (0.6, 9))
    shade = np.linspace(*random.normal(0, 12, 2), SIDE)
    image = Image.fromarray(np.uint8(np.clip((grain + shade)[..., None] + light, 0, 255)))
    draw, (x, y) = ImageDraw.Draw(image), random.uniform(60, SIDE - 60, 2)
    for corner in np.ndindex(2, 2):
        draw.circle(tuple(28 + 200 * np.array(corner) + random.normal(0, 2, 2)), 9, (50, 50, 55))
    if kind == "scratch":
        steps = np.cumsum(
            random.normal(0, 4, 2) + random.choice([-5, 5], 2) + random.normal(0, 1, (5, 2)), 0
        )
        draw.line([tuple(point) for point in steps + np.array([x, y])], (85, 85, 85))
    if kind == "dent":
        draw.arc((x - 6, y - 6, x + 6, y + 6), 120, 300, (90, 90, 90), 2)
        draw.arc((x - 6, y - 6, x + 6, y + 6), 300, 120, (225, 225, 225), 2)
    return image


if __name__ == "__main__":
    folder, picture = map(Path, sys.argv[1:])
    for place, light in (("line1", (160, 162, 168)), ("line2", (176, 166, 146))):
        for number in range(60):
            (own := folder / place / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
            plate(own.name, light).save(own / f"{number}.png")
    result = keras_uda.adapt(folder / "line1", folder / "line2", output_dir=folder / "run")
    shown = keras_uda.data.load(folder / "line2").subset(np.array([0, 40]))
    sheet = Image.new("RGB", (4 * (SIDE + 8) - 8, SIDE), "white")
    for row, evidence in enumerate(result.model.explain(shown)):
        for column, tint in enumerate((None, evidence)):
            image = Image.open(io.BytesIO(jpeg_of(shown.rows, row, SIDE, tint)))
            sheet.paste(image, ((2 * row + column) * (SIDE + 8), 0))
    sheet.save(picture, quality=88)
