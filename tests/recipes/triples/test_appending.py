import shardprep
from tests.batches import assert_same
from tests.commands import rejections
from tests.recipes.triples import plain

ROWS = [["bad"] if number % 25 == 7 else row for number, row in enumerate(plain.make_rows(90))]


def found_in(out):
    rejected = rejections(out)
    return list(shardprep.open(out)), [each["source"] for each in rejected]


def test_a_file_appended_as_it_grows_gives_the_samples_and_lines_of_the_whole(tmp_path):
    def run(count, out, **options):
        text = "\n".join("\t".join(row) for row in ROWS[:count])
        (tmp_path / "rows.tsv").write_text(text, encoding="utf-8")
        recipe = shardprep.Triples()
        shardprep.prepare(recipe, tmp_path / "rows.tsv", tmp_path / out, workers=1, **options)

    run(40, "grown", limit=20)
    for count in (40, 40, 90):
        run(count, "grown", append=True)
    run(90, "whole")
    assert_same(found_in(tmp_path / "grown"), found_in(tmp_path / "whole"))
