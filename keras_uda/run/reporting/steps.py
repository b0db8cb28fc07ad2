"""What the user can do next, as a sentence and as a command."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from keras_uda.common.records import BASELINE_MODEL, POOL, TO_LABEL, Record, stored_model
from keras_uda.common.roles import CHECK, TEACH

IS_WINDOWS = os.name == "nt"
_USE = "Use the model, and have a person look at the answers that are not marked sure."
_USE_ALL = (
    "Use the model. Few answers are marked sure, because the target's own labels measure the "
    "accuracy but do not calibrate the confidence."
)
_USE_BASELINE = "Use the baseline, which is the model without adaptation."
_MORE_IMAGES = "Add images of the target, since none is left to label."
_ASK = "Run it again with an `ask` above 0, and label the images that it asks about."


def with_next_step(results: Record) -> Record:
    """The record, whose verdict says whether the run `asks`, and gives the `next_step`."""
    verdict = results["verdict"] | {"asks": any(results["asked"].values())}
    return results | {"verdict": verdict | {"next_step": _next_step(results, verdict)}}


def _next_step(results: Record, verdict: Record) -> str:
    is_whole = (results["measured"] or {}).get("is_whole_target")
    if verdict["advice"] == "ready":
        return _USE_ALL if is_whole and results["statuses"]["sure"] < 0.5 else _USE
    if _prefers_baseline(verdict):
        return _USE_BASELINE
    if not verdict["asks"]:
        return _ASK if results["settings"]["ask"] == 0 else _MORE_IMAGES
    teaching, checking = (len(results["asked"][purpose]) for purpose in (TEACH, CHECK))
    if is_whole:
        return (
            f"The target's own labels only measure the model. To improve it, answer the {teaching} "
            f"images that the run asks about."
        )
    purposes = (teaching, "to teach the model"), (checking, "random ones to measure it")
    parts = [f"{count} {purpose}" for count, purpose in purposes if count]
    step = f"Label some images: the run suggests {' and '.join(parts)}."
    if needed := verdict["labels_needed"]:
        step += f" About {needed:,} more random labels would settle whether it is ready."
    return step


def _prefers_baseline(verdict: Record) -> bool:
    """A better model that is not good enough either is no cure."""
    is_harmed = verdict["outcome"] == "harmed" and not verdict["is_control"]
    return bool(is_harmed and verdict["advice"] != "needs_labels")


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell. Windows's takes no single quotes."""
    if not IS_WINDOWS:
        return shlex.join(["keras-uda", *words])
    quoted = (w if re.fullmatch(r"[\w=:./\\-]+", w) else _in_double_quotes(w) for w in words)
    return " ".join(["keras-uda", *quoted])


def _in_double_quotes(word: str) -> str:
    """As Microsoft's C runtime reads them: backslashes count double before a quote."""
    return '"' + re.sub(r'(\\*)("|$)', r"\1\1\2\2", word) + '"'


def next_command(record: Record, folder: Path) -> str:
    verdict = record["verdict"]
    better = _prefers_baseline(verdict) and stored_model(folder, BASELINE_MODEL)
    model = [f"--model={better or folder}"]
    model += [word for word in record["command"] or () if re.match(r"--method=.*\.py:", word)]
    if better or verdict["advice"] == "ready":
        return command_line(["predict", *model, "--input=NEW_IMAGES"])
    if verdict["asks"] and (folder / POOL).exists():
        return command_line(["label", f"--run={folder}" if str(folder)[0] == "-" else str(folder)])
    if verdict["asks"] and record["command"]:
        return next_round_command(record, folder)
    return command_line(["evaluate", *model, "--input=LABELLED_IMAGES"])


def next_round_command(record: Record, folder: Path) -> str:
    """The command that learns from `to_label.csv`, for a run that a command has started."""
    name, number = re.fullmatch(r"(.*?)(?:-round(\d+))?", folder.absolute().name).groups()  # type: ignore[union-attr]
    own = folder if folder.name else folder.absolute()
    following = own.with_name(f"{name}-round{int(number or 1) + 1}")
    more = f"--labels={folder / TO_LABEL}", f"--output_dir={following}"
    return command_line([*record["command"], *more])
