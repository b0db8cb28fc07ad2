"""Read a domain of a published benchmark, in any of the layouts that people have."""

from collections.abc import Iterable
from pathlib import Path

from keras_uda.common.files import read_lines
from keras_uda.data.classes import Listing, class_key
from keras_uda.data.columns import Columns
from keras_uda.data.domain import Domain
from keras_uda.data.folders import read_folder
from keras_uda.data.lists import read_list
from keras_uda.data.loading import domain_of
from keras_uda.errors import InputError, warn
from keras_uda.settings.benchmarks import BENCHMARKS, Benchmark, Part, name_key

_LIST_FOLDERS = ("", "list", "lists", "splits", "image_list")


def load_part(benchmark: Benchmark, data_dir: Path, name: str) -> tuple[Domain, Domain | None]:
    """The domain to train on, and its test split if the protocol scores that."""
    part = benchmark.part(name)
    splits = ("train", "test") if benchmark.scores_test_split else ("",)
    domains = [_read(benchmark, part, data_dir, split) for split in splits]
    found = sum(map(len, domains)), len({n for d in domains for n in d.class_names or ()})
    classes = benchmark.classes
    published = part.images, len(classes) if isinstance(classes, tuple) else classes
    if part.images is not None and found != published:
        warn(
            f"{benchmark.title}'s {part.names[0]} has {found[0]} images in {found[1]} classes "
            f"here, but {published[0]} in {published[1]} as published. "
            "Results may not be comparable."
        )
    return domains[0], domains[1] if benchmark.scores_test_split else None


def _read(benchmark: Benchmark, part: Part, data_dir: Path, split: str) -> Domain:
    folder = _find([data_dir, data_dir / "images"], part.names)
    endings = [f"{split}.txt"] if split else ["list.txt", ".txt"]
    names = [name + ending for name in part.names for ending in endings]
    list_file = _find([data_dir / place for place in _LIST_FOLDERS], names)
    files, classes, *_ = read_folder(folder) if folder and not split else Listing([], [])
    if folder and list_file and not any(classes):
        files, classes, *_ = read_list(list_file, [folder.parent, folder], Columns())
    if not folder and benchmark is BENCHMARKS["solar"] and (data_dir / "labels.csv").is_file():
        files, classes, *_ = _solar_cells(data_dir / "labels.csv", part.names[0])
    if not any(classes):
        lacking = "its list of labels" if folder else "its folder"
        raise InputError(
            f"{data_dir} does not hold {benchmark.title}'s {part.names[0]}: {lacking} is missing. "
            f"Get the set from {benchmark.address} and lay it out below `data_dir` as "
            f"{benchmark.layout}"
        )
    if isinstance(benchmark.classes, tuple):
        known = {class_key(name): name for name in benchmark.classes}
        if benchmark.title == "ImageCLEF-DA":  # Its lists have ids alone.
            known |= {str(number): name for number, name in enumerate(benchmark.classes)}
        renamed = [name and known.get(class_key(name)) for name in classes]
        # Office-Caltech-10 is often read out of the whole of Office-31.
        if len(set(renamed) - {None}) == len(benchmark.classes):
            files = [file for file, name in zip(files, renamed, strict=True) if name]
            classes = [name for name in renamed if name]
    return domain_of(Listing(files, classes))


def _solar_cells(file: Path, kind: str) -> Listing:
    """A line has a path, the probability of a defect, and the kind. Doubtful cells are left out."""
    names = {"0.0": "good", "1.0": "defective"}
    rows = [
        row for row in map(str.split, read_lines(file)) if row[2:] == [kind] and row[1] in names
    ]
    return Listing([str(file.parent / row[0]) for row in rows], [names[row[1]] for row in rows])


def _find(folders: Iterable[Path], names: Iterable[str]) -> Path | None:
    entries = {
        name_key(entry.name): entry
        for folder in reversed(list(folders))
        if folder.is_dir()
        for entry in sorted(folder.iterdir())
    }
    return next((entries[name_key(name)] for name in names if name_key(name) in entries), None)
