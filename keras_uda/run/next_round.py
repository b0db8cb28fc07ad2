"""The job that Finish runs. Imports no framework."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_uda.common.files import places
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.errors import InputError
from keras_uda.labelling.pool import Pool, read_pool
from keras_uda.run.job import Job
from keras_uda.settings import METHODS

_OF_FILES = SOURCE, TARGET, "data_dir", "source_root", "target_root", "model", "class_names"


@contextlib.contextmanager
def next_round(folder: Path) -> Iterator[Job]:
    """The run's job, for its files where they are now, in the working folder that it had."""
    pool = read_pool(folder)
    directory = pool.locate("", folder)
    with contextlib.chdir(directory if os.path.isdir(directory) else folder.parent):
        moved = {
            n: _moved(getattr(pool.config, n), pool, folder)
            for n in (*_OF_FILES, "backbone", "student")
        }
        for role in () if pool.config.dataset else (SOURCE, TARGET):
            for place in places(moved[role]) if moved[role] else ():
                if "://" not in place and not os.path.exists(place):
                    raise InputError(
                        f"The {role} {place} is gone. Say where it is now, as `{role}`."
                    )
        config = dataclasses.replace(
            pool.config, **moved, labels=None, strategy="auto", output_dir=str(folder)
        )
        plan = {}
        for method, own in pool.plan.items():
            prompts = {"prompts": _moved(own["prompts"], pool, folder)} if "prompts" in own else {}
            plan[method] = METHODS[method][1].from_recipe(**own | prompts)
        yield Job(config, plan, {}, tuple(pool.command or ()) or None, is_finish=True)


def _moved(text: str | None, pool: Pool, folder: Path) -> Any:
    """An option's value. It stays as it was typed if that still leads to its files."""
    if text is None:
        return None
    found = pool.places(text, folder)
    is_same = list(map(os.path.abspath, found)) == list(map(os.path.abspath, places(text)))
    return text if is_same else ",".join(found)
