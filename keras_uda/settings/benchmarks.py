"""The published benchmarks: their domains, sizes and protocols. Imports no framework."""

import dataclasses
import re

from keras_uda.errors import InputError


def name_key(name: str) -> str:
    """What `Real World`, `real_world` and `RealWorld` have in common."""
    return re.sub(r"[\s_-]", "", name.lower())


@dataclasses.dataclass(frozen=True)
class Part:
    """A domain. `names` are its usual name first, then its short names and other spellings."""

    names: tuple[str, ...]
    images: int


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """`classes` is their number, or their names where a copy may hold more or only ids."""

    title: str
    parts: tuple[Part, ...]
    classes: int | tuple[str, ...]
    layout: str
    address: str
    per_class: bool = False
    scores_test_split: bool = False
    one_way: bool = False

    def part(self, name: str) -> Part:
        for part in self.parts:
            if name_key(name) in map(name_key, part.names):
                return part
        valid = ", ".join(f"{part.names[0]} ({part.names[1]})" for part in self.parts)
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

SUITE = "suite"
# Each task of these, and so many skewed targets of the tasks that are named.
SUITE_SKEWS: dict[str, dict[tuple[str, str], int]] = {
    "office31": {
        ("amazon", "dslr"): 4,
        ("amazon", "webcam"): 4,
        ("dslr", "amazon"): 4,
        ("webcam", "amazon"): 4,
    },
    "steel": {("neu", "xsdd"): 2, ("xsdd", "neu"): 2},
    "solar": {},
}
