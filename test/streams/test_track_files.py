import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW
from gostop_ros.streams.track_files import read_objects, read_seeds, read_table, write_rows


@pytest.mark.parametrize(
    "text",
    [
        "0 1.5 10.25 20\n7 2 30 40.5\n",
        "0,1.5,10.25,20\r\n7, 2, 30, 40.5\r\n",
        "\ufeffid;t;x;y\n0;1,5;10,25;20\n;;;\n7;2;30;40,5;\n",
        "Seeds for run 3\n\nID\tSeconds\tX\tY\n0\t1,5\t10,25\t20\n7\t2\t30\t40,5",
        "0  1,5  10,25  20\n# a comment\n 7 2 30 40,5 \n",
        '"0","1,5","10,25","20"\n"7","2","30","40,5"\n',
        "y,x,note,time,id\n20,10.25,left hole,1.5,0\n40.5,30,,2,7\n",
        "0 1.5 10.25 20 1\r7 2 30 40.5 -1\r",
        "0.0e0 1.5e0 1.025e1 2e1\n7.0 2 30 40.5\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (path := tmp_path / "a.txt").write_bytes(text.encode())
    assert read_table(path).tolist() == [[0, 1.5, 10.25, 20], [7, 2, 30, 40.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("0 1 2 3\n1 1 2\n", "line 2: expected four numbers"),
        ("0 1 2 x\n1 1 2 3\n", "line 1: expected four numbers"),
        ("0,1,5,2,3\n", "line 1: expected four numbers"),
        ("0 1 n/a n/a\n1 1 2 3\n", "line 1: expected four numbers"),
        ("0 1 nan 3\n", "line 1: expected finite"),
        ("0.5 1 2 3\n", "whole id"),
        ("0 1700000000000000 2 3\n", "time in seconds"),
        ("4 1 2 3\n4 1 5 6\n", "line 2 gives id 4 two positions at one time; .* line 1"),
        ("4 1 2 3\n\n4 1 2 3\n4 1 5 6\n", "line 4 gives id 4"),
    ],
)
def test_bad_files_name_the_line(tmp_path, text, message):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(GostopError, match=message):
        read_seeds(path)


@given(st.integers(0, 2_000_000_000_000_000))
def test_seeds_are_each_ids_earliest_row_to_the_microsecond(tmp_path_factory, t_us):
    rows = np.array([(3, t_us + 9, 1, 2), (3, t_us, 4.125, 5), (1, t_us + 1, 6, 7)], ROW)
    with (path := tmp_path_factory.getbasetemp() / "rows.txt").open("w") as file:
        write_rows(file, rows)
    assert read_seeds(path).tolist() == [rows[2].item(), rows[1].item()]


def test_a_track_file_that_is_cut_within_its_last_number_loses_that_row(tmp_path, caplog):
    text = "".join(f"0 {index} 10.000 123.456\n" for index in range(12))
    (tmp_path / "a.txt").write_text(text[:-6])
    assert read_table(tmp_path / "a.txt")[:, 3].tolist() == [123.456] * 11
    assert "cut short within line 12" in caplog.text


def test_objects_rows_are_told_from_points_and_titles(tmp_path):
    path = tmp_path / "seeds.csv"
    path.write_text("Object 3;;\nObject;lid;0,5;10;20;30,5;40\n7;0,5;1;2;;;\n")
    assert read_objects(path) == [("lid", 500_000, [10, 20, 30.5, 40])]
    assert read_seeds(path).tolist() == [(7, 500_000, 1, 2)]
    path.write_text("object,a;b,0.5,10,20,30,40\n")
    with pytest.raises(GostopError, match="line 1: expected object"):
        read_objects(path)
