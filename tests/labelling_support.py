"""Small runs, the labelling tool on them, and a person at its page."""

import contextlib
import csv
import re
import threading
from pathlib import Path

from playwright.sync_api import expect
from waitress import wasyncore

from keras_uda.cli.main import main
from keras_uda.labelling import server
from keras_uda.models import Method
from tests.support import ROOT, start, write_images

QUICK = ["--backbone=small_cnn", "--image_size=8", "--method=prototypes", "--nobaseline"]
expect.set_options(timeout=20_000)


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def skip_exports(monkeypatch):
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir(exist_ok=True))


def make_run(monkeypatch, source, target, count, *flags):
    """In the present folder. A file's name tells its colour, as `class_of` reads it."""
    skip_exports(monkeypatch)
    for colour in target.values():
        write_images("-field", {"": colour}, count, seed=1)
    if source:
        flags = (*flags, f"--source={write_images('studio', source)}")
    main(command := ["adapt", *QUICK, "--target=-field", "--output_dir=run", *flags])
    return command


def class_of(text, colours):
    total = int(re.search(r"(\d+)_\d+\.png", text)[1])
    return next(name for name, colour in colours.items() if sum(colour) == total)


@contextlib.contextmanager
def listening(*arguments):
    """A command's process and its address. It runs in another folder than the run did."""
    process, said = start("-m", "keras_uda", *arguments, cwd=ROOT), ""
    try:
        while not (address := re.search(r"^\w+ at (http\S+)", said, re.MULTILINE)):
            said += (line := process.stdout.readline())
            assert line, said
        yield process, address[1]
    finally:
        process.kill()
        process.communicate()


def tool_process(run, *flags):
    return listening("label", Path(run).absolute(), "--nobrowser", *flags)


@contextlib.contextmanager
def tool(run):
    """The `Tool` and its address, on a thread of this process."""
    with server.listening(Path(run).absolute(), 0, {}) as (listener, address, opened):
        is_over = threading.Event()

        def serve():
            while not is_over.is_set():
                wasyncore.loop(0.02, map=listener._map, count=1)

        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield opened, address
        finally:
            listener.task_dispatcher.shutdown()
            is_over.set()
            thread.join(20)
            wasyncore.close_all(listener._map)


# A browser's own interception drops or misses a request that it is switched on or off beside.
_LINE = """{
  const direct = window.fetch;
  window.line = (url, send) => send();
  window.fetch = (url, options) => line(url, () => direct(url, options));
}"""


class Person:
    def __init__(self, context, address, colours):
        self.page, self.colours, self.problems = context.new_page(), colours, []
        self.page.on("pageerror", lambda error: self.problems.append(error))
        self.page.on("dialog", lambda dialog: self.problems.append(dialog))
        self.page.add_init_script(_LINE)
        self.page.goto(address)

    def line(self, path="", outcome="send()"):
        """From now on a request for this path has an `outcome`, in JavaScript. Others pass."""
        function = f"(url, send) => url.startsWith('{path}') ? {outcome} : send()"
        self.page.evaluate(f"() => {{ line = {function}; }}")

    def look(self):
        """The class of the image that is shown, once it may be answered."""
        self.page.wait_for_selector("body[data-ready] #one:visible")
        return class_of(self.page.inner_text("#name"), self.colours)

    def button(self, name):
        names = self.page.locator("#choices bdi").all_text_contents()
        return (
            self.page.locator("#choices button").nth(names.index(name)) if name in names else None
        )

    def click(self, name=None):
        seen = self.look()
        if button := self.button(name or seen):
            button.click()
        else:
            self.page.fill("#search", name or seen)
            self.page.click("#new")
        self.settle()

    def type(self, name=None):
        name = name or self.look()
        self.look()
        self.page.keyboard.type(name)
        self.page.keyboard.press("Enter" if self.button(name) else "Shift+Enter")
        self.settle()

    def settle(self):
        self.page.wait_for_selector("body[data-ready], #end:visible, #review:visible")

    def let_it_learn(self):
        self.page.wait_for_selector("body:not([data-learning])")

    def go_to(self, screen):
        self.page.click(f"nav [value={screen}]")

    def says(self, text, where="#message"):
        expect(self.page.locator(where)).to_contain_text(text)
