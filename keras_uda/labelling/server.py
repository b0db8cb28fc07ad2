"""The labelling tool's addresses. Each starts with a token, and answers this machine alone."""

import contextlib
import logging
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import flask
import waitress

from keras_uda.common.records import LABEL_PAGE, REPORT, Record
from keras_uda.common.roles import CHECK, TEACH
from keras_uda.data.domain import FeatureRows
from keras_uda.errors import InputError
from keras_uda.labelling.finisher import Finisher
from keras_uda.labelling.page import render_tool
from keras_uda.labelling.session import ConflictError
from keras_uda.labelling.tool import Tool

HOST, MAX_SIDE = "127.0.0.1", 8192
_LOCK, _ADDRESS = ".keras_uda-label-lock", ".keras_uda-label-address"
# Enough to rename a class of 20,000 answers.
_MAX_BODY = 2**22
_WITHOUT_SCRIPTS = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_app(tool: Tool, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    # Any port, since an SSH tunnel may use another one.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"])
    request, finisher = flask.request, Finisher(tool.folder)

    @app.before_request
    def guard() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            flask.abort(403, "A page of another site may not use the labelling tool.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "Open the whole address that keras-uda label has printed.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        for name, value in {**_HEADERS, "Cache-Control": "no-store"}.items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def refuse(error: Exception) -> tuple[Any, int]:
        if isinstance(error, ConflictError):
            return {"error": str(error), "image": error.image}, 409
        return {"error": str(error)}, 400

    @app.get(f"/{token}/")
    @app.get(f"/{token}/{LABEL_PAGE}")
    def page() -> str:
        return render_tool(tool.folder.name)

    @app.get(f"/{token}/state")
    def state() -> Any:
        purpose = request.args.get("purpose")
        found = tool.state(
            request.args.get("page", ""),
            request.args.get("showing"),
            purpose if purpose in (TEACH, CHECK) else None,
            "grid" in request.args,
        )
        return found | {"finish": finisher.state()}

    @app.post(f"/{token}/change")
    def change() -> Any:
        try:
            edit = request.get_json()
            revision = tool.change(
                edit["answers"], edit.get("classes"), edit.get("author"), edit.get("undoes", "")
            )
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError("That is no change of answers or classes.") from error
        return state() | {"revision": revision}

    @app.get(f"/{token}/answers")
    def answers() -> Any:
        return tool.answers()

    @app.get(f"/{token}/grid")
    def grid() -> Any:
        asked = request.args
        return tool.grid(asked.get("class"), asked.get("like"), asked.get("page", ""))

    @app.get(f"/{token}/image/<image>")
    def picture(image: str) -> flask.Response:
        side = min(max(request.args.get("side", MAX_SIDE, int), 1), MAX_SIDE)
        cached = {"Cache-Control": "private, max-age=86400"}
        return flask.Response(tool.picture(image, side), mimetype="image/jpeg", headers=cached)

    @app.get(f"/{token}/explain/<image>")
    def explain(image: str) -> Any:
        return tool.explain(image)

    @app.post(f"/{token}/finish")
    def finish() -> Any:
        finisher.start("without_missing" in request.args)
        return state()

    @app.get(f"/{token}/{REPORT}")
    def report() -> flask.Response:
        # A run's folder may come from someone else, so its page gets no script.
        policy = {"Content-Security-Policy": _WITHOUT_SCRIPTS}
        return flask.Response((tool.folder / REPORT).read_bytes(), headers=policy)

    return app


class AlreadyOpenError(InputError):
    """`address` is that of the open tool, if this user has started it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"The labelling tool is already open on {folder}. Several people can use its address."
        )
        self.address = None
        with contextlib.suppress(OSError, ValueError):
            found = (folder / _ADDRESS).read_text("ascii")
            is_ours = re.fullmatch(rf"http://{re.escape(HOST)}:\d+/[\w-]+/", found)
            self.address = found if is_ours else None


@contextlib.contextmanager
def listening(
    folder: Path, port: int, doubtful: Mapping[str, FeatureRows]
) -> Iterator[tuple[Any, str, Tool]]:
    """A server that is ready to `run()`, and its address. A `port` of 0 takes a free one."""
    tool, token = Tool(folder, doubtful), secrets.token_urlsafe(24)
    # A page asks for many pictures at once, and waitress would report each wait.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with contextlib.closing(tool), _alone_in(folder):
        try:
            # Waitress stores a body before the token is seen, so the limit has to be its own.
            options: Record = {"threads": 8, "max_request_body_size": _MAX_BODY}
            server = waitress.create_server(make_app(tool, token), host=HOST, port=port, **options)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another `port`."
            ) from error
        address, note = f"http://{HOST}:{server.effective_port}/{token}/", folder / _ADDRESS
        note.unlink(missing_ok=True)
        note.touch(0o600, exist_ok=False)
        note.write_text(address, "ascii")
        try:
            yield server, address, tool
        finally:
            note.unlink(missing_ok=True)


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        with filelock.FileLock(folder / _LOCK, blocking=False):
            yield
    except filelock.Timeout as error:
        raise AlreadyOpenError(folder) from error
