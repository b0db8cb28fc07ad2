"""Between a store and the files beside it: tables of labels, and what earlier releases wrote."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_uda.common import records
from keras_uda.common.console import listed
from keras_uda.common.files import file_hash
from keras_uda.common.records import ANSWERS, AUTHOR_COLUMN, EDITS, TO_LABEL, Record, read_json
from keras_uda.common.roles import CHECK, NONE_OF_THESE
from keras_uda.common.rounds import settle
from keras_uda.common.spreadsheets import copy_aside, write_csv
from keras_uda.data.classes import class_key
from keras_uda.data.columns import header_key
from keras_uda.data.domain import Rows, short_hash
from keras_uda.data.workbooks import WORKBOOKS
from keras_uda.errors import InputError
from keras_uda.labelling.history import Change, ClassEdits, History, id_of, user_name
from keras_uda.labelling.matching import Draw, parts_of, question_id
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader, is_unedited
from keras_uda.settings import migrations

_SHOWN_CONFLICTS = 3
_MORE_COLUMNS = records.NEW_CLASS_COLUMN, records.REVISION_COLUMN, AUTHOR_COLUMN


def tables_in(folder: Path) -> list[Path]:
    """The files of labels in a run's folder, under whatever name, the oldest first."""
    files = filter(_holds_labels, folder.iterdir())
    return sorted(files, key=lambda file: file.stat().st_mtime_ns)


def _holds_labels(file: Path) -> bool:
    is_table = file.suffix.lower() in (".csv", ".tsv", *WORKBOOKS)
    if not is_table or file.name.startswith(".") or not file.is_file():
        return False
    with file.open("rb") as opened:
        header = header_key(opened.read(1024).decode("latin-1"))  # That drops UTF-16's zeros too.
    is_ours = file.stem == Path(ANSWERS).stem or file.name.startswith(Path(TO_LABEL).stem)
    return is_ours or header_key(records.ID_COLUMN) in header


def reader_in(folder: Path, reader: TableReader, target: Rows | None = None) -> TableReader:
    """The reader, with what the run in a folder knows. `target` has its images as they are now."""
    if not ((folder / records.IDENTITY).exists() and (folder / records.RESULTS).exists()):
        return reader
    results = migrations.results(read_json(folder / records.RESULTS))
    then = read_json(folder / records.IDENTITY).get("identity", {}).get("the target's content")
    return dataclasses.replace(
        reader,
        asked={parts_of(question["path"]): question["id"] for question in results["questions"]},
        asked_among=results["target_rows"],
        has_other_target=functools.cache(
            lambda: bool(target and then and short_hash(target.digests()) != then)
        ),
    )


def import_table(store: LabelStore, file: Path, reader: TableReader) -> list[str]:
    """Add a table's new lines, all or none. Returns in words which answers they replace."""
    if not reader.read(file, store.history):  # Most often there is nothing to write.
        return []
    with store.transaction() as changes:
        changes += reader.read(file, store.history)
        return _conflicts(str(file), changes, store.history)


def _conflicts(origin: str, changes: Sequence[Change], history: History) -> list[str]:
    now = {
        answer.image: answer
        for change in changes
        for answer in (change.answers if change.id not in history.changes else ())
        # It does not replace another person's.
        if not (answer.is_independent and history.opinions(answer.image).keys() - {change.author})
    }
    replaced = [
        f"{answer.path} from {was} to {answer.label or 'nothing'}"
        for image, answer in now.items()
        if (was := history.label(image) or "a disagreement" * bool(history.opinions(image)))
        and was != answer.label
    ]
    message = f"{origin} changes {len(replaced)} earlier answer(s): {listed(replaced, 10)}."
    return [message] if replaced else []


def export_tables(store: LabelStore, class_names: Sequence[str]) -> None:
    """Write `answers.csv` and `edits.json`. `class_names` are those that are not new."""
    assert store.folder is not None
    history, file, edits_file = store.history, store.folder / ANSWERS, store.folder / EDITS
    with store.transaction():
        is_read = file.exists() and file_hash(file) in history.file_hashes.get(file.name, ())
        if file.exists() and not (is_read or is_unedited(file, history)):
            copy_aside(file)
        images = dict.fromkeys([*history.answers, *history.disputed])
        opinions = [o for image in images for o in history.in_force(image) if o.answer.label]
        rows = (
            (
                *(each.path, each.label, each.purpose, question_id(each.image, each.draw)),
                "yes" if each.label not in (NONE_OF_THESE, *class_names) else "",
                *(revision, author),
            )
            for each, author, revision in opinions
        )
        write_csv(file, (*records.TO_LABEL_COLUMNS, *_MORE_COLUMNS), rows)
        edits = {
            "renamed": history.classes.renamed,
            "added_classes": history.classes.added,
            "added_images": {each.path: each.image for each, *_ in opinions if each.outside_of},
            "withdrawn": sorted(history.revisions.keys() - images.keys()),
            "source_labels": [
                [image, history.source_paths[image], label]
                for image, label in history.corrections.items()
            ],
        }
        if any(edits.values()) or edits_file.exists():
            records.write_json(edits_file, edits)


class Inbox:
    """The tables in a run's folder, while the tool is open. None of them stops it."""

    def __init__(self, store: LabelStore, folder: Path) -> None:
        self.store, self.folder, self._stamps = store, folder, dict[Path, object]()
        self._conflicts, self._refusals = list[str](), dict[Path, str]()

    @property
    def notices(self) -> list[str]:
        """What the imports have changed, and why a file was refused."""
        refusals = (text for file, text in self._refusals.items() if file.exists())
        return [*self._conflicts[-_SHOWN_CONFLICTS:], *refusals]

    def read(self, reader: Callable[[], TableReader]) -> None:
        """Import the tables that were written since the last call."""
        known = len(self.store.history.changes)
        for file in filter(self.is_touched, tables_in(self.folder)):
            self._refusals.pop(file, None)
            try:
                self._conflicts += import_table(self.store, file, reader_in(self.folder, reader()))
            except (InputError, OSError) as error:
                self._refusals[file] = f"{error} None of that file's lines has been taken."
        if len(self.store.history.changes) > known:
            self.export(reader().class_names)

    def export(self, class_names: Sequence[str]) -> None:
        try:
            export_tables(self.store, class_names)
        except (InputError, OSError) as error:  # On Windows, a spreadsheet locks its file.
            message = f"The answers are stored, but their table is not up to date. {error}"
            self._refusals[self.folder / ANSWERS] = message

    def is_touched(self, file: Path) -> bool:
        """Since this was last asked."""
        before = self._stamps.get(file)
        with contextlib.suppress(OSError):
            found = file.stat()
            self._stamps[file] = found.st_ino, found.st_mtime_ns, found.st_size
        return self._stamps.get(file) != before


def history_in(folder: Path, reader: TableReader) -> History:
    """That of a run, without the tables that it has yet to read. Nothing is written."""
    history = LabelStore(folder).history
    return history if history.changes else History(_before_the_store(folder, reader))


def _before_the_store(folder: Path, reader: TableReader) -> list[Change]:
    """Up to version 0.4, these files were all that held a run's labels. Each overrules the one
    before it. They also stand in for a store that was lost.
    """
    edits, store = _read_edits(folder), LabelStore()
    renamed = edits["renamed"]
    now = {class_key(name) for name in (*renamed.values(), *edits["added_classes"]) if name}
    former = {
        class_key(old): new for old, new in renamed.items() if new and class_key(old) not in now
    }
    classes = ClassEdits(renamed, edits["added_classes"], former)
    file, learnt = folder / ANSWERS, answers_in(read_given_labels(folder))
    # The export of a store has every label, and has overruled every table that is older.
    is_whole = file.exists() and AUTHOR_COLUMN in file.read_text("latin-1").partition("\n")[0]
    store.history.add(Change("", [a for a in learnt if not (is_whole and a.label)], classes))
    if file.exists():
        older = itertools.takewhile(file.__ne__, tables_in(folder))
        for table in older if is_whole else [folder / TO_LABEL]:
            with contextlib.suppress(InputError, OSError):  # It is named when it is read again.
                import_table(store, table, reader)
        import_table(store, file, dataclasses.replace(reader, takes_any_name=True))
    history = store.history
    outside = {digest[:16] for digest in edits["added_images"].values()}
    by_author: dict[str, list[Answer]] = {user_name(): []}
    for image in (each for each in history.revisions if each not in edits["withdrawn"]):
        for each, author, _ in history.in_force(image):
            place = _written_in(folder) if image in outside else None
            by_author.setdefault(author, []).append(each._replace(outside_of=place))
    answers = by_author.pop(user_name())
    answers += [Answer(*each)._replace(is_of_source=True) for each in edits["source_labels"]]
    files = {
        file.name: (file_hash(file), dict[str, str]())
        for file in folder.glob("to_label-earlier-*.csv")
    }
    files |= {name: (own[-1], history.lines[name]) for name, own in history.file_hashes.items()}
    if not (answers or by_author or any(edits.values())):
        return []
    content = [each[:6] for each in answers]  # The fields that the ids of earlier stores hold.
    return [
        Change("version 0.4", answers, classes, files, id=id_of(content, classes)),
        *(Change(file.name, own, id=id_of(own, a), author=a) for a, own in by_author.items()),
    ]


def _written_in(folder: Path) -> str:
    """Where the run's folder was when it was last finished."""
    with contextlib.suppress(InputError):
        return read_pool(folder).folder
    return str(folder.absolute())


def _read_edits(folder: Path) -> Record:
    empty: Record = {"renamed": {}, "added_classes": [], "added_images": {}, "withdrawn": []}
    empty["source_labels"] = []
    edits = {"source_labels": [], **read_json(path)} if (path := folder / EDITS).exists() else empty
    if not all(isinstance(edits.get(name), type(own)) for name, own in empty.items()):
        raise InputError(f"{path} is damaged. Remove that file, and edit the classes again.")
    return {name: edits[name] for name in empty}


def read_given_labels(folder: Path) -> list[Record]:
    """Those that the model in a folder was made with. There are none if there is no run."""
    settle(folder)
    path = folder / records.GIVEN_LABELS
    labels = read_json(path).get("labels") if path.is_file() else []
    if not isinstance(labels, list) or not all(map(_is_whole, labels)):
        raise InputError(f"{path} is damaged. Remove that file, and finish the run again.")
    return labels


def _is_whole(label: object) -> bool:
    match label:
        case {"path": str(), "hash": str(), "label": str(), "purpose": str(), **rest}:
            match rest.get("draw"):
                case None | [None | int(), int()]:
                    return True
    return False


def answers_in(labels: Sequence[Record]) -> list[Answer]:
    """From the records of `given_labels.json`."""

    def draw_of(label: Record) -> Draw | None:
        return Draw(*label.get("draw") or (None, 0)) if label["purpose"] == CHECK else None

    return [Answer(each["hash"], each["path"], each["label"], draw_of(each)) for each in labels]
