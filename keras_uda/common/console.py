"""Where a long job says how far it is. Library code is handed a console, and never prints."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator

Advance = Callable[[int], object]
_ESTIMATE_SECONDS, _FIRST_LINE_SECONDS, _MAX_LINE_SECONDS = 3.0, 30.0, 600.0


class Console:
    """Shows nothing."""

    def say(self, line: str) -> None:
        pass

    @contextlib.contextmanager
    def stage(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Advance]:
        """A piece of work. Call the result with each further count of `unit`s that is done."""
        yield lambda count: None


class _Log(Console):
    """Whole lines without control codes: a long stage's estimate, ever fewer more, and its end."""

    def say(self, line: str) -> None:
        print(line, flush=True)

    @contextlib.contextmanager
    def stage(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Advance]:
        started, due = time.monotonic(), 0.0
        # The first piece includes compiling, so the rate is taken from its end on.
        first: tuple[float, int] | None = None

        def advance(count: int) -> None:
            nonlocal done, due, first
            done, seconds = done + count, time.monotonic() - started
            first = first or (seconds, done)
            if seconds >= max(due, first[0] + _ESTIMATE_SECONDS) and first[1] < done < total:
                left = (seconds - first[0]) * (total - done) / (done - first[1])
                if seconds + left >= _FIRST_LINE_SECONDS:
                    self.say(f"{title}: {done:,} of {total:,} {unit}s, {duration(left)} left")
                    due = seconds + min(max(seconds, _FIRST_LINE_SECONDS), _MAX_LINE_SECONDS)

        yield advance
        self.say(f"{title}: {counted(done, unit)} in {duration(time.monotonic() - started)}")


class _Terminal(_Log):
    """One bar a stage."""

    @contextlib.contextmanager
    def stage(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Advance]:
        from tqdm import tqdm

        layout = (
            "{desc:<31.31} {bar} {n_fmt:>6}/{total_fmt:<6} {unit:<6} {elapsed}, {remaining} left"
        )
        options = {"bar_format": layout, "dynamic_ncols": True, "smoothing": 0.05}
        with tqdm(
            None, title, total, file=sys.stdout, unit=f"{unit}s", initial=done, **options
        ) as bar:
            yield bar.update


SILENT = Console()


def open_console(verbose: object) -> Console:
    """The console that suits the standard output, or a silent one."""
    if not verbose:
        return SILENT
    return _Terminal() if sys.stdout.isatty() or "ipykernel" in sys.modules else _Log()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], most: int = 50) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def duration(seconds: float) -> str:
    """
    >>> duration(7.4), duration(200), duration(9000)
    ('7 s', '3 min', '2.5 h')
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
