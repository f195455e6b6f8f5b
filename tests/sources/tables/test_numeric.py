import pytest


def scores(*cells):
    return "image_path;score\n" + "".join(f"a.png;{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cell", "score"),
    [
        ("3", 3.0),
        ("1.234", 1.234),
        ("-.5", -0.5),
        ("0,125", 0.125),
        ("1234,567", 1234.567),
        ("1,5E-3", 0.0015),
        ("\u22122", -2.0),
        ("\uff10\uff0e\uff15", 0.5),
        ("1,250.75", 1250.75),
        ("-1.250,75", -1250.75),
        ("1.250.000", 1250000.0),
        ("1\u202f250,5", 1250.5),
        ("1'250", 1250.0),
        ("12,50,000.5", 1250000.5),
    ],
)
def test_a_number_with_one_reading_becomes_a_float(fields, cell, score):
    [row] = fields(scores(cell))
    assert (row["score"], type(row["score"])) == (score, float)


@pytest.mark.parametrize(
    "cell",
    [
        "1,234",
        "1,23.25",
        "1,234,5",
        "1.10.2020",
        "1 23",
        "1_000",
        "NaN",
        "inf",
        "1e999",
        "TRUE",
        "5%",
    ],
)
def test_any_other_value_is_a_problem_that_names_it(rows, cell):
    [row] = rows(scores(cell))
    assert row.problem.startswith(f'score "{cell}" ')
    assert row.fields == {"image_path": "a.png"}


def test_a_column_of_decimal_commas_settles_commas_and_puts_points_in_doubt(rows):
    first, second, third = rows(scores("5,125", "0,5", "1.234"))
    assert (first.fields["score"], second.fields["score"]) == (5.125, 0.5)
    assert "could mean 1.234 or 1234" in third.problem


def test_a_column_with_both_marks_settles_no_comma(rows):
    assert "could mean 5.125 or 5125" in rows(scores("5,125", "0,5", "0.5"))[0].problem


def test_a_grouped_number_shows_its_columns_decimal_mark(rows):
    _, second, third = rows(scores("1.250,75", "5,125", "1.500"))
    assert second.fields["score"] == 5.125
    assert "could mean 1.500 or 1500" in third.problem
