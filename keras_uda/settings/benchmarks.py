"""The published benchmarks: their domains, sizes and protocols. Imports no framework."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_uda.common.files import is_hidden
from keras_uda.errors import InputError


def name_key(name: str) -> str:
    """What `Real World`, `real_world` and `RealWorld` have in common."""
    return re.sub(r"[\s_-]", "", name.lower())


@dataclasses.dataclass(frozen=True)
class Part:
    """A domain. `names` are its usual name first, then its short names and other spellings.

    `images` is their published number, if there is one.
    """

    names: tuple[str, ...]
    images: int | None


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """`classes` is their number, or their names where a copy may hold more or only ids."""

    title: str
    parts: tuple[Part, ...]
    classes: int | tuple[str, ...] | None
    layout: str
    address: str
    per_class: bool = False
    scores_test_split: bool = False
    one_way: bool = False

    def part(self, name: str) -> Part:
        for part in self.parts:
            if name_key(name) in map(name_key, part.names):
                return part
        valid = ", ".join(" or ".join(part.names[:2]) for part in self.parts)
        raise InputError(f"Unknown domain {name!r} of {self.title}. Valid values: {valid}.")

    @property
    def tasks(self) -> list[tuple[str, str]]:
        names = [part.names[0] for part in self.parts]
        pairs = [(source, target) for source in names for target in names if source != target]
        return pairs[:1] if self.one_way else pairs


BENCHMARKS = {
    "office31": Benchmark(
        "Office-31",
        (Part(("amazon", "a"), 2817), Part(("dslr", "d"), 498), Part(("webcam", "w"), 795)),
        31,
        "{amazon,dslr,webcam}/[images/]<class>/",
        "https://faculty.cc.gatech.edu/~judy/domainadapt/",
    ),
    "office_caltech10": Benchmark(
        "Office-Caltech-10",
        (
            Part(("amazon", "a"), 958),
            Part(("caltech", "c", "caltech10"), 1123),
            Part(("dslr", "d"), 157),
            Part(("webcam", "w"), 295),
        ),
        (
            *("back_pack", "bike", "calculator", "headphones", "keyboard"),
            *("laptop_computer", "monitor", "mouse", "mug", "projector"),
        ),
        "{amazon,caltech,dslr,webcam}/[images/]<class>/",
        "https://github.com/jindongwang/transferlearning/blob/master/data/dataset.md",
    ),
    "imageclef": Benchmark(
        "ImageCLEF-DA",
        (Part(("c", "caltech"), 600), Part(("i", "imagenet"), 600), Part(("p", "pascal"), 600)),
        (
            *("aeroplane", "bike", "bird", "boat", "bottle", "bus"),
            *("car", "dog", "horse", "monitor", "motorbike", "people"),
        ),
        "{c,i,p}/ with {c,i,p}List.txt beside them or in list/, or {c,i,p}/<class>/",
        "https://www.imageclef.org/2014/adaptation",
    ),
    "office_home": Benchmark(
        "Office-Home",
        (
            Part(("art", "ar", "a"), 2427),
            Part(("clipart", "cl", "c"), 4365),
            Part(("product", "pr", "p"), 4439),
            Part(("real_world", "rw", "r", "real"), 4357),
        ),
        65,
        "{Art,Clipart,Product,Real World}/<class>/",
        "https://www.hemanthdv.org/officeHomeDataset.html",
    ),
    "visda2017": Benchmark(
        "VisDA-2017",
        (
            Part(("train", "synthetic", "s", "t"), 152_397),
            Part(("validation", "real", "r", "v", "val"), 55_388),
        ),
        12,
        "{train,validation}/<class>/",
        "https://github.com/VisionLearningGroup/taskcv-2017-public",
        per_class=True,
        one_way=True,
    ),
    "domainnet": Benchmark(
        "DomainNet",
        (
            Part(("clipart", "clp", "c"), 48_129),
            Part(("infograph", "inf", "i"), 51_605),
            Part(("painting", "pnt", "p"), 72_266),
            Part(("quickdraw", "qdr", "q"), 172_500),
            Part(("real", "rel", "r"), 172_947),
            Part(("sketch", "skt", "s"), 69_128),
        ),
        345,
        "<domain>/<class>/ with <domain>_{train,test}.txt beside them, in splits/ or image_list/",
        "http://ai.bu.edu/M3SDA/",
        scores_test_split=True,
    ),
    "steel": Benchmark(
        "Steel",
        (Part(("neu", "n"), 886), Part(("xsdd", "x"), 575)),
        3,
        "{neu,xsdd}/{inclusion,rolled_in_scale,scratch}/",
        "https://github.com/siddhartamukherjee/NEU-DET-Steel-Surface-Defect-Detection and "
        "https://github.com/Fighter20092392/X-SDD-A-New-benchmark",
        per_class=True,
    ),
    "solar": Benchmark(
        "ELPV",
        (Part(("mono", "m"), 901), Part(("poly", "p"), 1322)),
        2,
        "labels.csv beside images/, as published, or {mono,poly}/<class>/",
        "https://github.com/zae-bayern/elpv-dataset",
        per_class=True,
    ),
}

# In the place of a benchmark's name: whatever `<domain>/<class>/` folders lie in `data_dir`.
FOLDERS, SUITE = "folders", "suite"


def benchmark_of(name: str, data_dir: Path) -> Benchmark:
    if name != FOLDERS:
        return BENCHMARKS[name]
    domains = [each.name for each in _subfolders(data_dir) if _holds_classes(each)]
    if len(domains) < 2:
        raise InputError(f"{data_dir} does not hold two domains, as <domain>/<class>/ folders.")
    parts = tuple(Part((domain,), None) for domain in domains)
    return Benchmark(data_dir.name, parts, None, "<domain>/<class>/", "its makers", per_class=True)


def suite_tasks(folder: Path) -> list[dict[str, Any]]:
    """The options of each shift of each family below a folder, and of skewed versions of it."""
    if not (families := _families_in(folder)):
        raise InputError(f"{folder} holds no <family>/<domain>/<class>/ folders.")
    tasks = []
    for place, dataset in families.items():
        for number, (source, target) in enumerate(benchmark_of(dataset, place).tasks):
            task = {"dataset": dataset, "data_dir": place, "source": source, "target": target}
            tasks += [task, *({**task, "skew": 2 * number + each} for each in range(2))]
    return tasks


def _families_in(folder: Path) -> dict[Path, str]:
    """Each `<family>/<domain>/<class>/` below a folder, at any depth, with its `dataset` option."""
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist. `data_dir` holds <family>/<domain>/<class>/.")
    found: dict[Path, str] = {}
    for place in _subfolders(folder):
        if place.name in BENCHMARKS:
            found[place] = place.name
        elif sum(map(_holds_classes, _subfolders(place))) > 1:
            found[place] = FOLDERS
        elif not place.is_symlink() or not folder.resolve().is_relative_to(place.resolve()):
            found |= _families_in(place)
    return found


def _holds_classes(domain: Path) -> bool:
    """Whether at least two subfolders hold files themselves."""
    return sum(any(map(Path.is_file, _entries(each))) for each in _subfolders(domain)) > 1


def _subfolders(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, _entries(folder)))


def _entries(folder: Path) -> Iterator[Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return (each for each in entries if not is_hidden(each.name))
