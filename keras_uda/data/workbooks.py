"""An Excel workbook's sheets, as the text that they show."""

import csv
import io
import itertools
import re
import warnings
from pathlib import Path
from typing import Any

from keras_uda.errors import InputError

WORKBOOKS = ".xlsx", ".xlsm"


def read_sheets(file: Path) -> dict[str, list[str]]:
    """By each sheet's name, its rows, with tabs between the cells."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles.
            content = file.read_bytes()
            # One reading has the formulas and the merged cells, and the other the formulas' values.
            typed = openpyxl.load_workbook(io.BytesIO(content))
            shown = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {each.title: _rows_of(each, typed[each.title]) for each in shown.worksheets}
    except Exception as error:  # It raises every kind of error on a damaged file.
        raise InputError(f"{file} is no workbook that can be read: {error}.") from error
    return {name: _lines(rows) for name, rows in sheets.items()}


def _rows_of(shown: Any, typed: Any) -> list[list[str]]:
    shown.reset_dimensions()  # Some programs write wrong ones.
    rows = [[_text_of(cell, typed) for cell in row] for row in shown.iter_rows()]
    # A cell that is merged downwards speaks for each of its rows.
    for column, top, _, bottom in (each.bounds for each in typed.merged_cells.ranges):
        value = rows[top - 1][column - 1 : column] if top <= len(rows) else []
        for row in rows[top:bottom] if value else ():
            row += [""] * (column - len(row))
            row[column - 1] = value[0]
    return rows


def _text_of(cell: Any, typed: Any) -> str:
    if cell.value is None:
        is_stored = hasattr(cell, "coordinate") and cell.data_type == "n"
        if is_stored and typed[cell.coordinate].data_type == "f":
            raise ValueError(f"the formula in {cell.coordinate} has no value. Save it in Excel")
        return ""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return re.sub(r"[\r\n]+", " ", str(cell.value))


def _lines(rows: list[list[str]]) -> list[str]:
    columns = [each for each in itertools.zip_longest(*rows, fillvalue="") if any(each)]
    csv.writer(text := io.StringIO(), delimiter="\t").writerows(zip(*columns, strict=True))
    return text.getvalue().split("\r\n")
