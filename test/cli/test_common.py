from gostop_ros.cli.common import print_table


def test_a_table_is_aligned_and_has_no_trailing_spaces(capsys):
    print_table([["name", "efa", "cpu"], ["  align", "0.984", ""], ["东京", "1", "0.1"]])
    assert capsys.readouterr().out.splitlines() == [
        "name     efa    cpu",
        "  align  0.984",
        "东京     1      0.1",
    ]


def test_a_narrow_terminal_cuts_no_cell(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    row = ["a long name " * 30 + "end", "x" * 500]
    print_table([row])
    assert capsys.readouterr().out == "  ".join(row) + "\n"


def test_markup_and_emoji_codes_stay_text(capsys):
    row = ["[bold]clip[/bold]", "[/oops]", ":smile:"]
    print_table([row])
    assert capsys.readouterr().out == "  ".join(row) + "\n"


def test_a_later_row_lines_up_with_those_that_were_printed_before(capsys):
    print_table([["minute", "lost"], ["3", "0"], ["6", "2"]], first_row=2)
    assert capsys.readouterr().out == "6       2\n"
