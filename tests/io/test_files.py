"""Text files as people save them."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from curemix import CuremixWarning, InputError, read_table
from curemix.data.files import layout as limits

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "time,event,âge (ans),arm\n1.5,1,61,None\n1234.25,0,,Drug\n3,1,47,None\n0.5,0,55,Drug\n"
TABLE = {
    "time": [1.5, 1234.25, 3, 0.5],
    "event": [1, 0, 1, 0],
    "âge (ans)": [61, np.nan, 47, 55],
    "arm": ["None", "Drug", "None", "Drug"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read_text(content, name="trial.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_text


def assert_is_the_table(frame):
    pd.testing.assert_frame_equal(frame, pd.DataFrame(TABLE))


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "separator hint": "sep=;\n" + EUROPEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "stray spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",Drug", ', "Drug"'),
    "empty rows": "\n" + CLEAN.replace("None\n", "None\n\n,,,\n  \n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "trailing separators in the data": CLEAN.replace("None", "None,").replace("Drug", "Drug,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "dot": CLEAN.replace(",,", ",.,"),
    "accent stored apart": CLEAN.replace("â", "a\u0302"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_table_without_a_warning(read, name):
    assert_is_the_table(read(SAME[name]))


TOLD = {
    "Trial 12, final": "Trial 12, final\n\n" + CLEAN.replace(",", ";"),
    "Exported by": "Exported by,Ann,on,2020-01-31\n" + CLEAN,
    "Outcome": "Outcome,Outcome,Patient,Patient\n" + CLEAN,
    "years": CLEAN.replace("arm\n", "arm\nyears,0/1,years,\n"),
    "Source": CLEAN + "\nSource: registry\n",
    "Total": CLEAN + "1239.25,2,163,Total\n",
    "'drug' as 'Drug'": CLEAN.replace("55,Drug", "55,drug"),
    "encoding=": CLEAN.encode("cp1252"),
}


@pytest.mark.parametrize("told", TOLD)
def test_same_table_with_a_warning(read, told):
    with pytest.warns(CuremixWarning, match=told.replace(", ", ",? ")):
        assert_is_the_table(read(TOLD[told]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "Line 3 has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Line 3 opens a quote"),
        ('a,b\n"1,234",1\n', r"'a' are ambiguous.*'1,234'.*decimal="),
        ("a;b\n1.234;1\n", r"'a' are ambiguous.*'1.234'"),
        (b"a,b\n\x81\xff,1\n", "encoding="),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_option_or_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1,234;1\n", decimal=",").a[0] == 1.234
    assert read("a;b\n1,234;1\n", decimal=".").a[0] == 1234
    assert read("a;b\n1,234;0,5\n").a[0] == 1.234
    assert read("a;b\n1,234;0.5\n").a[0] == 1234
    assert read("a,b\n1.234,1\n").a[0] == 1.234


def test_valid_utf8_is_never_taken_for_a_code_page(read):
    assert list(read("±,b\n1,2\n")) == ["±", "b"]


def test_named_encoding(read):
    assert list(read("płeć,b\n1,2\n".encode("cp1250"), encoding="cp1250")) == ["płeć", "b"]
    with pytest.raises(InputError, match="klingon"):
        read(CLEAN, encoding="klingon")


def test_spaces_separate_only_if_nothing_else_does(read):
    assert read("a   b\n 1.5  2\n10.5  3\n", "t.txt").to_dict("list") == {
        "a": [1.5, 10.5],
        "b": [2, 3],
    }
    assert list(read("full name,b\nAnn Lee,2\n", "t.txt")) == ["full name", "b"]


def test_identifiers_are_kept(read):
    frame = read("a,b,C,d\n007,12345678901234567891,1.50,NA\n12,1,2,yes\n", text=["c", "d"])
    assert frame.iloc[0].tolist() == ["007", "12345678901234567891", "1.50", "NA"]


def test_yes_and_no(read):
    frame = read("a,b,c,sex\nYes,TRUE,y,F\nno,,N,F\n")
    assert frame.dtypes.astype(str).tolist()[:3] == ["bool", "boolean", "bool"]
    assert frame.iloc[0].tolist() == [True, True, True, "F"]
    assert frame.a.tolist() == frame.c.tolist() == [True, False]


def test_na_among_words(read):
    with pytest.warns(CuremixWarning, match="kept as a category"):
        assert read("region,b\nEU,1\nNA,2\n").region.tolist() == ["EU", "NA"]
    with pytest.warns(CuremixWarning, match="taken as missing"):
        assert read("stage,b\nII,1\nNA,2\n").stage.isna().tolist() == [False, True]
    assert read("response,b\nCR,NA\nNA,2\n").response.isna().tolist() == [False, True]


def test_case_is_kept_where_it_is_all_the_difference(read):
    assert read("gene,b\n" + "AA,1\nAa,1\naa,1\n" * 3).gene.nunique() == 3


def test_rows_that_look_like_footers_are_kept(read):
    assert len(read("surgery,b\nTotal,1\nPartial,2\nTotal,3\n")) == 3
    assert len(read("id,b\nP1,1\nP2,\n")) == 2


def test_units_may_stand_under_a_few_columns_only(read):
    with pytest.warns(CuremixWarning, match="below the column names"):
        assert read("a,b,c,d,e\n,kg,,-,\n1,2,3,4,5\n6,7,8,9,0\n").b.tolist() == [2, 7]


@pytest.mark.parametrize("last", ["", ",Drug"])
@pytest.mark.parametrize("title", ["", "Export\n"])
def test_a_table_without_names_loses_no_row(read, title, last):
    with pytest.warns(CuremixWarning) as told:
        frame = read(f"{title}0,1{last}\n2.5, 0.9{last}\n4,0.8{last}\n")
    assert "columns are numbered" in str(told[-1].message)
    assert (frame.column_1.tolist(), frame.column_2.tolist()) == ([0, 2.5, 4], [1, 0.9, 0.8])


def test_rising_numbers_may_be_names(read):
    assert list(read("sex,0,1,2\nmale,0.1,0.2,0.3\n")) == ["sex", "0", "1", "2"]
    with pytest.warns(CuremixWarning, match="US death rates"):
        assert (
            list(read("US death rates\nage\t1980\t1981\n0\t0.2\t0.3\n1\t0.1\t0.1\n"))[1] == "1980"
        )


@pytest.mark.parametrize(
    ("header", "arm"),
    [("time event arm", "arm"), ("time event\tarm", "arm"), (" time  event  the arm", "the arm")],
)
def test_a_spaced_header_over_tabbed_rows(read, header, arm):
    frame = read(f"{header}\n1.5\t1\tDrug A\n3\t0\tNone\n", "t.txt")
    assert frame.to_dict("list") == {"time": [1.5, 3], "event": [1, 0], arm: ["Drug A", "None"]}


def test_a_title_over_spaced_columns_is_no_header(read):
    with pytest.warns(CuremixWarning, match="above the column names"):
        assert list(read("The trial as it stood in May\n\n a  b\n" + " 1  2\n" * 9)) == ["a", "b"]


def test_groups_tell_repeated_names_apart(read):
    rows = "\nid,age,kg,age,kg\n1,2,3,4,5\n6,7,8,9,0\n"
    assert list(read(",Mother,,Child," + rows))[2:4] == ["Mother kg", "Child age"]
    with pytest.warns(CuremixWarning):
        assert list(read(",,Mother,,Child" + rows))[2:4] == ["kg_1", "age_2"]


def test_a_table_of_words_keeps_its_first_row_as_header(read):
    assert read("sex,stage\nmale,II\n\nfemale,I\n").sex.tolist() == ["male", "female"]


def test_quoted_line_break(read):
    assert read('a,b\n1,"x\ny"\n2,z\n').b.tolist() == ["x\ny", "z"]


def test_short_lines_and_namesakes_are_reported(read):
    with pytest.warns(CuremixWarning, match="line 3"):
        assert read("a,b,c\n1,2,3\n4,5\n6,7,8\n").c.isna().tolist() == [False, True, False]
    with pytest.warns(CuremixWarning, match="share a name"):
        assert list(read("a,a,a_1,\n1,2,3,4\n")) == ["a_2", "a_3", "a_1", "column_4"]


@pytest.mark.parametrize("limit", ["MOST_FILE_BYTES", "MOST_COLUMNS", "MOST_CELLS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="limit is"):
        read(CLEAN)


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", ","), (",", ",")])
def test_random_numbers_come_back_exactly(read, sep, decimal):
    random = np.random.default_rng(0)
    values = random.normal(size=(1500, 5)) * 10.0 ** random.integers(-8, 8, size=(1500, 5))
    values[:, 1:][random.random((1500, 4)) < 0.1] = np.nan
    frame = pd.DataFrame(values, columns=list("abcde"))
    written = frame.to_csv(sep=sep, decimal=decimal, index=False)
    pd.testing.assert_frame_equal(read(written), frame, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["age ≥65", "возраст", "年齢", "Größe"])
def test_unicode_is_read_or_its_encoding_is_asked_for(read, encoding, name):
    content, options = f"{name},time,event\n61,1.5,1\n47,3.5,0\n".encode(encoding), {}
    if encoding in ("utf-16-le", "utf-16-be"):  # These have no byte-order mark.
        with pytest.raises(InputError, match="encoding="):
            read(content)
        options = {"encoding": encoding}
    frame = read(content, **options)
    assert frame.to_dict("list") == {name: [61, 47], "time": [1.5, 3.5], "event": [1, 0]}


@pytest.mark.parametrize("rows", [(10, 40), (10, 11), (10, 11, 12), (79,)])
@pytest.mark.parametrize("places", [(0,), (2,), (4,), (2, 3)])
@pytest.mark.parametrize("arm", ["Drug", '"Drug, low"'])
def test_a_ditto_mark_is_refused_by_its_line(read, rows, places, arm):
    if len(places) == 2 and "," in arm:
        arm = '"Drug"'
    lines = [["seen", f"{n}.5", "seen", "seen", "seen"] for n in range(80)]
    for row in rows:
        for place in places:
            lines[row][place] = '"'
    body = "".join(",".join([*line[:4], arm, line[4]]) + "\n" for line in lines)
    with pytest.raises(InputError, match=f"Line {rows[0] + 2} opens a quote.*ditto"):
        read("a,time,b,c,arm,d\n" + body)


@pytest.mark.parametrize("note", ["x\ny", "a, b,\nc, d, e", ",", "a,", ",a", 'said, "no"', "\nx"])
@pytest.mark.parametrize("columns", ["nab", "anb", "abn"])
def test_quoted_notes_come_back(read, note, columns):
    frame = pd.DataFrame({"n": ["fine", note, "fine"], "a": [1, 2, 3], "b": [4, 5, 6]})
    found = read(frame[list(columns)].to_csv(index=False))
    assert found.to_dict("list") == frame.assign(n=frame.n.str.strip()).to_dict("list")


def test_a_quote_within_a_cell_is_text(read):
    assert read('a,height\n1,5 ft 10"\n2,6 ft\n').height.tolist() == ['5 ft 10"', "6 ft"]


def test_a_quote_may_not_run_over_rows(read):
    with pytest.raises(InputError, match="Line 2 opens a quote"):
        read('a,b,note\n1,2,"tall\n3,4,\n5,6,5 ft 10"\n')


def test_lines_are_counted_past_a_quoted_line_break(read):
    with pytest.raises(InputError, match="Line 5 has 3 cells"):
        read('a,b\n1,"x\ny"\n2,z\n3,z,z\n4,z\n')


SUBJECTS = [(3.5, 1), (11.9, 0), (0.4, 1), (7.2, 0), (2.0, 1)]


@pytest.mark.parametrize(
    ("labels", "footer"),
    [
        ("1 2 3 4 5", "Max,11.9,1"),
        ("P1 P2 P3 P4 P5", "Höchstwert,12,1"),
        ("A B A B A", "Max,11.9,1"),
        ("Ann Bo Cy Di Ed", "合計,25,3"),
        ("61 47 61 55 70", "Moyenne,5.0,0.6\nSD,4.61,0.55\nN,5,5"),
        ("1 2 3 4 5", "Exported by,Ann,"),
    ],
)
def test_a_footer_is_known_by_its_shape(read, labels, footer):
    rows = "".join(f"{n},{t},{e}\n" for n, (t, e) in zip(labels.split(), SUBJECTS, strict=True))
    with pytest.warns(CuremixWarning, match="below the data"):
        frame = read(f"first,time,event\n{rows}{footer}\n")
    assert list(zip(frame.time, frame.event, strict=True)) == SUBJECTS


@pytest.mark.parametrize(
    ("labels", "last"),
    [
        ("Ann Bo Cy Di Ed", "Max,6.1,1"),
        ("Ann Bo Cy Di Ed", "Flo,0.4,0"),
        ("A B A B A", "C,6.1,1"),
        ("61 47 61 55 70", "unknown,6.1,1"),
        ("1 2 3 4 5", "5b,6.1,1"),
        ("1 2 3 4 5", "6,lost,1"),
        ("T1 T2 T1 T3 T2", "Tis,6.1,1"),
    ],
)
def test_an_unusual_last_subject_is_kept(read, labels, last):
    rows = "".join(f"{n},{t},{e}\n" for n, (t, e) in zip(labels.split(), SUBJECTS, strict=True))
    assert len(read(f"first,time,event\n{rows}{last}\n")) == 6


@pytest.mark.parametrize("separator", "\t|;")
def test_a_point_may_group_thousands_unless_commas_separate(read, separator):
    text = "days,event\n241,1\n3.576,0\n".replace(",", separator)
    with pytest.raises(InputError, match=r"ambiguous.*'3.576'"):
        read(text)
    assert read(text, decimal=",").days.tolist() == [241, 3576]


def test_spaces_in_a_csv_file(read):
    assert read("time event\n1.5 1\n2 0\n").to_dict("list") == {"time": [1.5, 2], "event": [1, 0]}
    assert read("study arm\nDrug A\nDrug B\n")["study arm"].tolist() == ["Drug A", "Drug B"]
    assert read("stage\nStage 1\nStage 2\n").stage.tolist() == ["Stage 1", "Stage 2"]


@pytest.mark.parametrize(
    "text",
    [
        '"time" "arm"\n"1" 1.5 "Drug A"\n"2" 3 "None"\n',
        '"time","arm"\n"1",1.5,"Drug A"\n"2",3,"None"\n',
        "time\tarm\n1\t1.5\tDrug A\n2\t3\tNone\n",
    ],
)
def test_row_names_from_r(read, text):
    with pytest.warns(CuremixWarning, match="row names"):
        frame = read(text, "t.txt")
    assert frame.to_dict("list") == {
        "column_1": [1, 2],
        "time": [1.5, 3],
        "arm": ["Drug A", "None"],
    }


def test_unquoted_decimal_commas_are_not_row_names(read):
    with pytest.raises(InputError, match="Line 2 has 4 cells"):
        read("id,time,event\n1,2,5,1\n2,3,5,0\n")


def test_compressed_files(read, tmp_path, monkeypatch):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), "trial.csv.gz"))
    with zipfile.ZipFile(path := tmp_path / "trial.zip", "w") as archive:
        archive.writestr("data/trial.csv", CLEAN)
        archive.writestr("__MACOSX/data/._trial.csv", "")
    assert_is_the_table(read_table(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match=r"other\.csv"):
        read_table(path)
    monkeypatch.setattr(limits, "MOST_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="limit is"):
        read(gzip.compress(CLEAN.encode() * 100), "trial.csv.gz")
