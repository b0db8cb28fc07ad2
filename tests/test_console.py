import io
import itertools
import sys

from keras_uda.common import console


def test_a_log_gets_ever_fewer_lines_with_the_time_left(monkeypatch, capsys):
    clock = itertools.count()
    monkeypatch.setattr(console.time, "monotonic", lambda: next(clock))
    with console.open_console(1).stage("Work", 1000, "image") as advance:
        for _ in range(1000):
            advance(1)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Work: 4 of 1,000 images, 17 min left"
    assert (len(lines), lines[-1]) == (7, "Work: 1,000 images in 17 min")


def test_a_terminal_gets_one_bar_a_stage(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", screen)
    with console.open_console(1).stage("Work", 3, "step") as advance:
        advance(3)
    assert screen.getvalue().count("\n") == 1
    assert "3/3" in screen.getvalue() and "00:00 left" in screen.getvalue()
