"""Excel and OpenDocument workbooks, whose sheets are written out as text, so that one reader finds every layout."""

import csv
import datetime
import io
from functools import lru_cache
from pathlib import PurePath

import python_calamine

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.io.paths import file_id, file_name
from hybridcast.io.tables.opening import opened

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A cell holds a time as a fraction of a day, which may fall just short of its second.
HALF_SECOND = datetime.timedelta(seconds=0.5)


def is_workbook(file: str) -> bool:
    return file_name(file).lower().endswith(SUFFIXES)


@lru_cache(maxsize=1024)
def table_id(origin: str) -> str:
    """Return the name of a file without its suffix, or of the sheet in an origin such as `book.xlsx/Alder`."""
    return PurePath(origin).name if is_workbook(str(PurePath(origin).parent)) else file_id(origin)


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return (cell + HALF_SECOND).isoformat(" ", "seconds")
    if isinstance(cell, datetime.time):
        return _as_text(datetime.datetime.combine(datetime.date.min, cell)).partition(" ")[2]
    if isinstance(cell, datetime.timedelta):  # The clock's 24:00 is stored as a duration.
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, float) and cell == round(cell, 3) != round(cell, 2):
        return f"{cell:.4f}"  # A fourth decimal keeps 1.234 from being taken for a thousand.
    return " ".join(str(cell).split())


def sheets_as_text(file: str, chosen: str | None) -> dict[str, str]:
    """Return the chosen sheet, or all visible ones, with a line for each row and tabs between the cells."""
    try:
        with opened(file, "rb") as stream:
            workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        if chosen is not None and chosen not in workbook.sheet_names:
            raise UserError(f"data.sheet is {chosen}, which {file} lacks. {did_you_mean(chosen, workbook.sheet_names)}")
        visible = python_calamine.SheetVisibleEnum.Visible
        names = [chosen] if chosen else [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names or workbook.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise UserError(
            f"Could not read {file} as a workbook: {str(error).rstrip('.')}. Check that it is whole and has no "
            "password. If it is text, give it the suffix .txt."
        ) from error
    texts = {}
    for name, sheet in sheets.items():
        text = io.StringIO("\n" * (sheet.start or (0, 0))[0])  # Lines are numbered as the sheet's rows are.
        text.seek(0, io.SEEK_END)
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_as_text, row) for row in sheet.to_python())
        texts[name] = text.getvalue()
    return texts
