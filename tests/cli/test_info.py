import json

import pytest

import shardprep
from shardprep.read.inspect import kind_of
from tests.commands import prep
from tests.corpora import write_photos
from tests.recipes.docs.pages import small_recipe, write_manifest


def test_rejections_are_grouped_by_reason_and_grids_are_counted(tmp_path):
    names = write_photos(tmp_path, 3)
    (tmp_path / "empty.jpg").touch()
    rows = [{"image_path": name} for name in [*names, "gone 1.jpg", "a/gone.png", "empty.jpg"]]
    shardprep.prepare("naflex", rows, tmp_path / "out", data_root=tmp_path, workers=1)
    described = json.loads(prep("info", tmp_path / "out", "--json").stdout)
    assert [group["count"] for group in described["rejections"]] == [2, 1]
    assert described["rejections"][0]["reason"] == "the file does not exist"
    grids = ["{}x{}".format(*sample["grid"]) for sample in shardprep.open(tmp_path / "out")]
    assert described["grids"] == {grid: grids.count(grid) for grid in grids}
    table = prep("info", tmp_path / "out").stdout
    assert "2 like 'gone 1.jpg: the file does not exist'" in table
    assert grids[0] in table


@pytest.mark.slow
def test_the_share_of_truncated_texts_is_given_for_each_kind_of_text(tmp_path):
    long = "many words " * 200
    (tmp_path / "rows.tsv").write_text(f"why\t{long}\tno\n{long}\tyes\tno\n")
    shardprep.prepare("triples", tmp_path / "rows.tsv", tmp_path / "triples", workers=1)
    assert shardprep.info(tmp_path / "triples")["truncated"] == {"queries": 0.5, "passages": 0.25}
    assert "25.0% (1)" in prep("info", tmp_path / "triples").stdout
    source = write_manifest(tmp_path, [{"text": "<image>" + " five" * n} for n in (1, 2, 3, 4000)])
    shardprep.prepare(small_recipe(tmp_path), source, tmp_path / "docs", workers=1)
    assert shardprep.info(tmp_path / "docs")["truncated"] == {"texts": 0.25}


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("it has 4 fields, not 3", "it has 12 fields, not 3", True),
        (
            "its id 'a' is already that of a.csv line 2",
            'its id "b\'" is already that of b.csv line 9',
            True,
        ),
        ("feats.scp has no entry for sp0.9-utt1", "feats.scp has no entry for utt22", True),
        ("a.jpg: the file is empty", "a.jpg: the file does not exist", False),
    ],
)
def test_reasons_that_differ_only_in_names_and_numbers_are_one_kind(one, other, alike):
    assert (kind_of(one) == kind_of(other)) == alike
