from importlib.metadata import version

import pytest

import shardprep
from shardprep.codecs.audio import library_versions
from tests.commands import contents
from tests.recipes.speech import corpus
from tests.recipes.triples.plain import BERT


def test_tokenizers_is_recorded_only_with_a_tokenizer():
    assert shardprep.Speech(tokenizer=BERT).libraries()["tokenizers"] == version("tokenizers")
    assert "tokenizers" not in shardprep.Speech().libraries()


@pytest.mark.slow
def test_a_dataset_without_that_version_reruns_repairs_and_appends(tmp_path, monkeypatch):
    source, out = corpus.write_kaldi_folder(tmp_path / "data", 4), tmp_path / "out"

    def run(**settings):
        return shardprep.prepare("speech", source, out, tokenizer=BERT, workers=1, **settings)

    with monkeypatch.context() as older:
        older.setattr(shardprep.Speech, "libraries", lambda self: library_versions(False))
        run(limit=2)
    before = contents(out)
    assert run(limit=2).shards_built == 0
    (out / "shard-000000.tar").unlink()
    assert (run(limit=2).shards_built, contents(out)) == (1, before)
    appended = run(append=True)
    assert (appended.samples, appended.warnings) == (4, ())
    run(overwrite=True)
    assert shardprep.info(out)["libraries"]["tokenizers"] == version("tokenizers")
