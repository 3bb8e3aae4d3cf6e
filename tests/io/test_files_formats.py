"""Workbooks, Parquet, and the files of statistical packages."""

import zipfile

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from curemix import CuremixWarning, InputError, read_table

pytestmark = pytest.mark.filterwarnings("error::curemix.errors.CuremixWarning")

TRIAL = pd.DataFrame(
    {
        "id": ["007", "010", "123"],
        "time": [1.234, None, 2.0],
        "event": [1, 0, 1],
        "arm": ["None", "Drug", "Drug"],
        "seen": pd.to_datetime(["2020-04-03", "2021-01-02", "2019-12-11"]),
    }
)
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_table(tmp_path, suffix):
    path = tmp_path / f"trial.{suffix}"
    WRITERS[suffix](TRIAL, path)
    pd.testing.assert_frame_equal(read_table(path), TRIAL, check_dtype=False)
    assert read_table(path, text="event").event.tolist() == ["1", "0", "1"]


@pytest.mark.parametrize("suffix", [*WRITERS, "sas7bdat", "rds"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"trial.{suffix}").write_bytes(b"not a table")
    with pytest.raises(InputError, match=f"trial.{suffix}"):
        read_table(tmp_path / f"trial.{suffix}")


def test_a_workbook_opens_under_another_kind_s_extension(tmp_path):
    TRIAL.to_excel(tmp_path / "trial.xlsx", index=False)
    assert len(read_table((tmp_path / "trial.xlsx").rename(tmp_path / "trial.xls"))) == 3


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no file.*trial\.csv"):
        read_table(tmp_path / "trial.csv")


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
    return path


def test_choice_of_sheet(tmp_path):
    path = workbook(tmp_path / "two.xlsx", Train=TRIAL, Test=TRIAL[:2])
    assert len(read_table(path, sheet="test")) == len(read_table(path, sheet=2)) == 2
    with pytest.raises(InputError, match=r"'Train', 'Test'.*sheet="):
        read_table(path)
    with pytest.raises(InputError, match="Did you mean 'Train'"):
        read_table(path, sheet="Trian")


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Notes=pd.DataFrame({"About": []}), Data=TRIAL)
    with pytest.warns(CuremixWarning, match="Read 'Data'"):
        assert len(read_table(path)) == 3


def test_stored_numbers_keep_their_value_beside_typed_commas(tmp_path):
    frame = pd.DataFrame({"stored": [1.234, 2.345], "typed": ["0,5", "1,5"]})
    read = read_table(workbook(tmp_path / "t.xlsx", Data=frame))
    assert read.to_dict("list") == {"stored": [1.234, 2.345], "typed": [0.5, 1.5]}


def test_value_labels(tmp_path):
    labels = {"event": {0: "Alive", 1: "Dead"}, "site": {1: "Rectum", 2: "Colon"}, "age": {99: "?"}}
    frame = pd.DataFrame({"event": [0, 1], "site": [2, 1], "age": [50, 99]})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    with pytest.warns(CuremixWarning, match="'age' keeps its codes"):
        read = read_table(tmp_path / "t.sav")
    assert read.to_dict("list") == {"event": [0, 1], "site": ["Colon", "Rectum"], "age": [50, 99]}
    assert list(read.site.cat.categories) == ["Rectum", "Colon"]
    assert read[:1].attrs["value_labels"] == labels


@pytest.mark.parametrize("name", ["e1690", "gbsg", "recid"])
def test_public_data_agree_with_pandas(shared, name):
    path = shared / f"{name}.csv"
    pd.testing.assert_frame_equal(read_table(path), pd.read_csv(path))


def test_stata_dates_in_any_display_format(tmp_path):
    shown = {"day": "%tdDD/NN/CCYY", "clock": "%tcDDmonCCYY_HH:MM", "month": "%tm", "week": "%tw"}
    counts = {"day": 21_000, "clock": 21_000.5 * 864e5, "month": 700, "week": 53}
    frame = pd.DataFrame([counts, {}], dtype=float)
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_format=shown)
    read = read_table(tmp_path / "t.dta")
    dates = ["2017-06-30", "2017-06-30 12:00", "2018-05-01", "1961-01-08"]
    assert read.iloc[0].tolist() == list(map(pd.Timestamp, dates))
    assert read.iloc[1].isna().all()


def test_an_event_with_a_labelled_missing_code_stays_numbers(tmp_path):
    labels = {0: "Alive", 1: "Dead"}
    pyreadstat.write_sav(
        pd.DataFrame({"event": [0, 1, 9]}),
        tmp_path / "t.sav",
        variable_value_labels={"event": labels | {9: "Unknown"}},
        missing_ranges={"event": [9]},
    )
    pyreadstat.write_dta(
        pd.DataFrame({"event": [0, 1, "a"]}),
        tmp_path / "t.dta",
        variable_value_labels={"event": labels | {"a": "Unknown"}},
        missing_user_values={"event": ["a"]},
    )
    for name in ("t.sav", "t.dta"):
        assert read_table(tmp_path / name).event.fillna(-1).tolist() == [0, 1, -1]


def sheet_with(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = sheet_with(
        [], [None, "site", "time"], [None, "Oslo", 1], [None, None, 2], [None, "Rome", 3]
    )
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(CuremixWarning, match="merged.*'site'"):
        assert read_table(tmp_path / "t.xlsx").site.tolist() == ["Oslo", "Oslo", "Rome"]


def test_a_formula_without_a_value_is_refused_among_the_data_only(tmp_path):
    book = sheet_with(["id", "days"], [1, 30], [2, 60], [3, 90], ["Total", "=SUM(B2:B4)"])
    book.create_sheet("Other")["B2"] = "=1+1"
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(CuremixWarning, match="Total"):
        assert read_table(path, sheet=1).days.tolist() == [30, 60, 90]
    book.active["B3"] = "=2*B2"
    book.save(path)
    with pytest.warns(CuremixWarning), pytest.raises(InputError, match="B3 has a formula but no"):
        read_table(path, sheet=1)


def open_document(path, rows, manifest=""):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        entry = f"<manifest:file-entry>{manifest}</manifest:file-entry>"
        archive.writestr("META-INF/manifest.xml", entry)
        archive.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    return path


def test_a_password_is_named_as_a_cause(tmp_path):
    path = open_document(tmp_path / "t.ods", "", "<manifest:encryption-data/>")
    with pytest.raises(InputError, match="without the password"):
        read_table(path)


def test_merged_cells_in_open_document_are_reported(tmp_path):
    cell = '<table:table-cell office:value-type="string" {}><text:p>{}</text:p></table:table-cell>'
    cells = cell.format("", "site"), cell.format('table:number-rows-spanned="2"', "Oslo")
    rows = "".join(f"<table:table-row>{one}</table:table-row>" for one in cells)
    with pytest.warns(CuremixWarning, match="Merged cells"):
        assert read_table(open_document(tmp_path / "t.ods", rows)).site.tolist() == ["Oslo"]
