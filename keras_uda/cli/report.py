"""The `report` command."""

from pathlib import Path

from keras_uda.cli.commands import Report
from keras_uda.common.records import FIGURES, LOG, LOG_PAGE, REPORT, SHARED_REPORT, read_json
from keras_uda.errors import InputError
from keras_uda.run.reporting.page import write_report, write_shared_report
from keras_uda.run.round import read_results
from keras_uda.serving.watch import write_page


def report(options: Report) -> None:
    results = read_results(folder := Path(options.run).expanduser())
    if not (folder / FIGURES).exists():
        raise InputError(f"{folder} has no {FIGURES}. Give the folder of a finished run.")
    figures = read_json(folder / FIGURES)
    if options.share:
        write_shared_report(folder, results, figures)
        print(f"Wrote {folder / SHARED_REPORT}")
        return
    write_report(folder, results, figures, folder)
    print(f"Wrote {folder / REPORT}")
    if (folder / LOG).exists():
        write_log_page(folder)


def write_log_page(folder: Path) -> None:
    if found := write_page(folder):
        print(f"{found.headline} See {folder / LOG_PAGE}")
