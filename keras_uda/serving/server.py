"""The addresses of `keras-uda serve`; see docs/guides/serving.md."""

import ipaddress
import logging
import secrets
import threading
from typing import Any
from urllib.parse import urlsplit

import flask
import numpy as np
import waitress
from werkzeug.exceptions import HTTPException

from keras_uda.classifier.answers import answers_of, class_names_of
from keras_uda.classifier.calibration import unweighted
from keras_uda.common.records import Record
from keras_uda.errors import InputError
from keras_uda.serving import rest
from keras_uda.serving.batcher import MAX_CALLERS, Answered, Batcher, BusyError, Inputs

TOKEN_VARIABLE, _MIN_TOKEN_LENGTH = "KERAS_UDA_TOKEN", 16
# Beyond the callers that may wait, some threads stay free to refuse others, and for /health.
_THREADS, _CONNECTIONS = MAX_CALLERS + 4, 200


def make_app(batcher: Batcher, name: str, token: str | None) -> flask.Flask:
    """Without a `token`, it answers only programs of this machine, and no web page."""
    app, request = flask.Flask(__name__, static_folder=None), flask.request
    # Pixels in JSON take ten times their text's room while they are parsed.
    parsing = threading.Lock()

    @app.before_request
    def guard() -> None:
        if not token and (request.origin or not _is_local(urlsplit(f"//{request.host}").hostname)):
            flask.abort(403, "A web page may not use this server.")
        given = request.headers.get("Authorization", "").encode()
        is_known = not token or secrets.compare_digest(given, f"Bearer {token}".encode())
        if not is_known and request.path != "/health":
            flask.abort(401, "Send the token in a header: Authorization: Bearer TOKEN")

    @app.errorhandler(HTTPException)
    def as_json(error: HTTPException) -> tuple[Record, int]:
        return {"error": error.description}, error.code or 500

    @app.errorhandler(InputError)
    def refuse(error: InputError) -> tuple[Record, int]:
        return {"error": str(error)}, 400

    @app.errorhandler(BusyError)
    def put_off(error: BusyError) -> tuple[Record, int, Record]:
        return {"error": "Too many images are waiting. Try again."}, 503, {"Retry-After": "1"}

    def answer(inputs: Inputs) -> Answered:
        if not 0 < len(inputs) <= batcher.max_queue:
            raise InputError(f"Send from 1 to {batcher.max_queue} images in one request.")
        return batcher.answer(inputs)

    def check_name(asked: str) -> None:
        if asked != name:
            flask.abort(404, f"There is no model {asked} here. See serve's --name.")

    @app.get("/health")
    def health() -> Record:
        return {"status": "ok", "model": batcher.served.name, "waiting": batcher.waiting}

    @app.post("/predict")
    def predict() -> Record:
        is_form = request.mimetype == "multipart/form-data"
        uploads = [upload for _, upload in request.files.items(multi=True)] if is_form else []
        files = [upload.read() for upload in uploads] or [request.get_data()]
        if not (uploads or files[0]):
            raise InputError("Send images as the files of a form, or one as the body.")
        names = [upload.filename for upload in uploads] or [None]
        return {"predictions": _described(answer(files), names)}

    @app.get("/v1/models/<asked>")
    def status(asked: str) -> Record:
        check_name(asked)
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": "1", **state}]}

    @app.post("/v1/models/<asked>:predict")
    @app.post("/v1/models/<asked>/versions/1:predict")
    def predict_by_signature(asked: str) -> Record:
        check_name(asked)
        with parsing:
            call = rest.call_in(request.get_data(cache=False))
        return rest.reply_to(call, answer(call.inputs))

    return app


def _described(answered: Answered, files: list[str | None]) -> list[Record]:
    """As `predictions.csv` has them."""
    model, scored, faults = answered
    scored = np.where(scored.any(axis=1, keepdims=True), scored, 1.0)
    columns = {name: column.tolist() for name, column in answers_of(model, scored).items()}
    probabilities, names = unweighted(model.calibration, scored[:, :-1]), class_names_of(model)
    return [
        {"file": file, "error": faults[row]}
        if row in faults
        else {"file": file}
        | {name: column[row] for name, column in columns.items()}
        | {"probabilities": dict(zip(names, probabilities[row].tolist(), strict=True))}
        for row, file in enumerate(files)
    ]


def _is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_exposure(host: str, token: str | None) -> None:
    if (token or not _is_local(host)) and len(token or "") < _MIN_TOKEN_LENGTH:
        raise InputError(
            f"Set {TOKEN_VARIABLE} to a secret of at least {_MIN_TOKEN_LENGTH} characters, for "
            "clients to send. A `host` that other machines can reach needs one."
        )


def listen(app: flask.Flask, host: str, port: int, max_bytes: int) -> Any:
    """A server that is ready to `run()`."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    limits: Record = {"threads": _THREADS, "connection_limit": _CONNECTIONS}
    host = "127.0.0.1" if host == "localhost" else host
    try:
        return waitress.create_server(
            app, host=host, port=port, max_request_body_size=max_bytes, **limits
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
