import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.text_table import TextTable


@given(st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4), st.sampled_from("feg"))
def test_text_numbers_round_trip(tmp_path_factory, numbers, style):
    cells = [format(number, f".9{style}") for number in numbers]
    (path := tmp_path_factory.getbasetemp() / "numbers.txt").write_text(" ".join(cells))
    ((row,),) = TextTable(path, 4).blocks(ReadReport())
    assert row.tolist() == list(map(float, cells))


def read(path, text):
    path.write_bytes(text)
    report = ReadReport()
    return np.concatenate(list(TextTable(path, 3).blocks(report))).tolist(), report


@pytest.mark.parametrize(
    "text",
    [
        b"0.5 1 2\n1.5 -3 4e1\n",
        b"0.5,1,2,\r\n1.5, -3, 40",
        b"0.5,\t1,\t2\r1.5,\t-3,\t40\r",
        b"0,5;1;2\n1,5;-3;40;\n",
        b'"0,5","1","2"\n"1,5","-3","40"\n',
        b"\xef\xbb\xbfRun 3\n0,5  1  2\n\n# 1 2 3\n1,5  -3  +40 # \xc2\xb5s\n",
    ],
)
def test_separators_decimal_commas_and_comments(tmp_path, text):
    assert read(tmp_path / "a.txt", text) == ([[0.5, 1, 2], [1.5, -3, 40]], ReadReport())


@pytest.mark.parametrize(
    "bad_row", [b"1 2", b"1 2 3 4", b"1 2 x", b"1 nan 3", b"1 2 1e999", b"1 2-3", b"1 2\xa03"]
)
def test_a_bad_row_costs_only_itself(tmp_path, bad_row):
    rows, report = read(tmp_path / "a.txt", b"1 2 3\n%b\n\n4. .5 6E0\n" % bad_row)
    assert rows == [[1, 2, 3], [4, 0.5, 6]]
    assert (report.bad_packets, report.cut_short) == (1, False)


@pytest.mark.parametrize("last", [b"1000200", b"0.125000"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_file_that_is_cut_within_its_last_number(tmp_path, last, is_cut):
    text = b"\n".join([b"1 2 " + last] * 30)
    rows, report = read(tmp_path / "a.txt", text[:-2] if is_cut else text)
    assert (len(rows), report) == (30 - is_cut, ReadReport(cut_short=is_cut))
