"""`serve` on the default model: its answers and its rate beside `predict`'s, and its endurance.

    python benchmarks/serving.py --run runs/field --images office31

Times are ratios from alternating runs, with their range. It works in a temporary folder.
"""

import argparse
import csv
import http.client
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from keras_uda import data

CLIENTS, MAX_MEGABYTES = 8, 4
COMMAND = sys.executable, "-m", "keras_uda"


def timed(*command):
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def show(title, values):
    print(f"{title}: {np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})", flush=True)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def mixed(paths, folder, seed):
    """New files of several formats and sizes, some of them grey or turned by their tags."""
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for number, path in enumerate(paths):
        image = Image.open(path).convert("L" if number % 7 == 0 else "RGB")
        image = image.resize(rng.integers(150, 700, 2).tolist())
        (tags := Image.Exif())[0x0112] = int(rng.integers(1, 9))
        kind = ("jpg", "jpg", "jpg", "png", "webp", "bmp", "tif")[rng.integers(7)]
        image.save(folder / f"{number:04}.{kind}", **({"exif": tags} if kind == "jpg" else {}))
    return sorted(folder.iterdir())


def post(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        connection.request("POST", "/predict", body, {"Content-Type": "image/jpeg"})
        reply = connection.getresponse()
        return reply.status, reply.read()
    except ConnectionError:  # The server does not wait for the end of a body that is too large.
        return 413, b""
    finally:
        connection.close()


def rates(run, port, paths, scratch, rounds):
    ratios, worst, same = [], 0.0, 0
    for number, own in enumerate(np.array_split(np.array(paths), rounds)):
        files = mixed(own, new := scratch / f"mixed-{number}", number)
        seconds = timed(*COMMAND, "predict", run, new, f"--output={new}.csv")
        # What `predict` takes to start is no part of its rate.
        seconds -= timed(*COMMAND, "predict", run, files[0].parent, f"--output={new}.csv")
        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            replies = list(clients.map(lambda file: post(port, file.read_bytes())[1], files))
        ratios.append(seconds / (time.perf_counter() - started))
        print(f"serve: {len(files) * ratios[-1] / seconds:.1f} images a second", flush=True)
        for reply, row in zip(replies, rows_of(Path(f"{new}.csv")), strict=True):
            (answer,) = json.loads(reply)["predictions"]
            same += (answer["label"], answer["status"]) == (row["label"], row["status"])
            worst = max(worst, abs(answer["confidence"] - float(row["confidence"])))
    show(f"serve with {CLIENTS} clients, against predict's rate", ratios)
    print(f"{same} of {len(paths)} answers are the same. Confidences differ by up to {worst:.1g}.")


def endurance(process, port, paths, count, good_share):
    """Reads the server's memory from /proc, and so needs Linux."""
    rng, files = np.random.default_rng(0), [Path(path).read_bytes() for path in paths[:200]]
    Image.new("1", (20_000, 20_000)).save(too_many_pixels := io.BytesIO(), "png")
    wrong = [b"text", bytes(MAX_MEGABYTES * 10**6 + 1), too_many_pixels.getvalue()]

    def send(number):
        file, draw = files[number % len(files)], draws[number]
        if draw < good_share:
            status, reply = post(port, file + b"%d" % number)
            return status == 200 and b'"label"' in reply
        status, reply = post(port, [file[: len(file) // 2], *wrong][number % 4])
        return status == 413 or (status == 200 and b'"error"' in reply)

    draws, megabytes, as_expected = rng.random(count), [], 0
    for numbers in np.array_split(np.arange(count), 10):
        with ThreadPoolExecutor(CLIENTS) as clients:
            as_expected += sum(clients.map(send, numbers.tolist()))
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        megabytes.append(pages * os.sysconf("SC_PAGE_SIZE") // 10**6)
    print(f"{as_expected} of {count} requests got the right kind of reply. MB: {megabytes}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--images", nargs="+", required=True, help="folders of other photographs")
    parser.add_argument("--parts", nargs="+", default=["rates", "endurance"])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--good_share", type=float, default=0.2, help="of those requests")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = np.random.default_rng(0).permutation(data.load(options.images).paths)[: options.count]
    scratch = Path(tempfile.mkdtemp())
    try:
        (scratch / "run").mkdir()
        shutil.copy(options.run / "model.keras", scratch / "run")
        flags = "--port=0", "--log", f"--max_megabytes={MAX_MEGABYTES}"
        with subprocess.Popen(
            [*COMMAND, "serve", scratch / "run", *flags], stdout=subprocess.PIPE
        ) as server:
            try:
                port = int(server.stdout.readline().rpartition(b":")[2])
                if "rates" in options.parts:
                    rates(scratch / "run", port, paths, scratch, options.rounds)
                if "endurance" in options.parts:
                    endurance(server, port, paths, options.requests, options.good_share)
            finally:
                server.terminate()
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
