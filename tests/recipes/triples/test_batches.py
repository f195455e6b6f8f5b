import itertools
import json
from types import SimpleNamespace

import pytest
import torch

import shardprep
from tests.batches import assert_same, ids_of
from tests.recipes.triples import plain
from tests.upstream import load_upstream

ROWS = plain.make_rows(403)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("triples")
    source = plain.write_rows(root / "rows.tsv", ROWS)
    shardprep.prepare(shardprep.Triples(), source, root / "out", workers=1, shard_size="60kB")
    return root / "out"


@pytest.mark.parametrize(("accumsteps", "rank", "world_size"), [(1, 0, 1), (4, 2, 3)])
def test_batches_are_colberts(out, accumsteps, rank, world_size, either_kernels):
    ranks = {"rank": rank, "world_size": world_size}
    loader = shardprep.loader(out, 32, drop_last=True, accumsteps=accumsteps, **ranks)
    own = ROWS[rank::world_size]
    starts = range(0, 403 // (32 * world_size) * 32, 32)
    expected = [plain.colbert_batch(own[at : at + 32], 32 // accumsteps) for at in starts]
    assert_same(list(loader), expected)


def test_ranks_and_skipping_follow_upstreams_batcher(external, out):
    stand_ins = {
        "ujson": {},
        "colbert.utils.utils": {"print_message": print},
        "colbert.utils.runs": {"Run": SimpleNamespace(warn=print)},
        "colbert.modeling.tokenization": {
            "QueryTokenizer": int,
            "DocTokenizer": int,
            "tensorize_triples": lambda _, __, *given: plain.colbert_batch(
                list(zip(*given[:3], strict=True)), given[3]
            ),
        },
    }
    upstream = load_upstream(external, "triples", stand_ins)
    settings = {"bsize": 8, "accumsteps": 2, "query_maxlen": 32, "doc_maxlen": 180}
    arguments = SimpleNamespace(triples=out.parent / "rows.tsv", **settings)
    batcher = upstream.EagerBatcher(arguments, rank=2, nranks=3)
    loader = shardprep.loader(out, 8, drop_last=True, accumsteps=2, rank=2, world_size=3)
    for each in (batcher, loader):
        each.skip_to_batch(20, 8)
    assert_same(list(loader), list(batcher))


def test_ids_and_sub_batches_equal_those_recorded_from_colbert(external, tmp_path):
    golden = json.loads((external / "golden/triples.json").read_text())
    rows = [[row["query"], row["pos"], row["neg"]] for row in golden["triples"]]
    shardprep.prepare(shardprep.Triples(), plain.write_rows(tmp_path / "t", rows), tmp_path / "o")
    parts = itertools.chain.from_iterable(shardprep.loader(tmp_path / "o", 4, accumsteps=2))
    for (query, passage), expected in zip(parts, golden["sub_batches"], strict=True):
        recorded = [expected[name] for name in ("Q_ids", "Q_mask", "D_ids", "D_mask")]
        assert [values.tolist() for values in (*query, *passage)] == recorded


@pytest.mark.parametrize("skipped", [0, 5, 64, 400, 403, 9999])
def test_skip_to_batch_skips_that_many_rows(out, skipped):
    loader = shardprep.loader(out, 16, with_ids=True, layout="flat")
    loader.skip_to_batch(skipped, 1)
    resumed = shardprep.loader(out, 16, with_ids=True, layout="flat")
    resumed.load_state_dict(loader.state_dict())
    for each in (loader, resumed):
        assert [int(row) for ids in ids_of(each) for row in ids] == list(range(skipped, 403))


def test_skipping_whole_steps_of_a_shuffled_epoch_continues_it(out):
    options = {"shuffle": True, "with_ids": True, "rank": 1, "world_size": 2}
    whole, skipping = (shardprep.loader(out, 16, **options) for _ in range(2))
    skipping.skip_to_batch(3, 32)
    assert ids_of(skipping) == ids_of(whole)[3:]


@pytest.mark.parametrize(("batch_size", "sizes"), [(28, [3, 3, 3, 2]), (40, [1, 1, 1])])
def test_a_short_last_batch_has_uneven_sub_batches_but_no_empty_one(out, batch_size, sizes):
    *_, last = shardprep.loader(out, batch_size, accumsteps=4)
    assert [len(query_ids) // 2 for (query_ids, _), _ in last] == sizes


def test_flat_batches_keep_the_order_of_their_ids(out):
    loader = shardprep.loader(out, 9, shuffle=True, with_ids=True, layout="flat")
    ids, batch = next(iter(loader))
    queries, positives, negatives = zip(*(ROWS[int(row)] for row in ids), strict=True)
    assert_same((batch.pop("query_ids"), batch.pop("query_mask")), plain.queries(queries))
    for kind, expected in zip(("ids", "mask"), plain.passages(positives + negatives), strict=True):
        both = [batch.pop(f"positive_{kind}"), batch.pop(f"negative_{kind}")]
        assert_same(torch.cat(both), expected)
    assert not batch


@pytest.mark.parametrize("layout", ["colbert", "colbertv2"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"max_batch_length": 5000}])
@pytest.mark.parametrize("mixed", [False, True])
def test_every_row_of_every_sub_batch_has_its_own_id(out, layout, options, mixed):
    dataset = shardprep.open(out, layout=layout, accumsteps=4)
    source = shardprep.mix(dataset.split(0.3)) if mixed else dataset
    for ids, batch in shardprep.loader(source, 28, with_ids=True, **options):
        samples = [dataset[each.rpartition(":")[2]] for each in ids]
        assert_same(dataset.collate(samples), batch)
        rows = []
        for queries, passages, *_ in batch:
            queries, passages = (
                [text[mask == 1].tolist() for text, mask in zip(*each, strict=True)]
                for each in (queries, passages)
            )
            half = len(passages) // 2
            if layout == "colbert":
                rows += zip(queries[:half], passages[:half], passages[half:], strict=True)
            else:
                rows += zip(queries, passages[::2], passages[1::2], strict=True)
        names = "query", "positive", "negative"
        assert rows == [tuple(sample[name].tolist() for name in names) for sample in samples]


def test_mask_tokens_can_be_attended_to(out):
    [((ids, mask), _)] = next(iter(shardprep.loader(out, attend_to_mask_tokens=True)))
    assert (ids[:, -1] == 103).any()
    assert mask.all()


def test_inference_gets_what_training_got(out):
    dataset = shardprep.open(out)
    recipe = dataset.recipe
    assert_same({**recipe.preprocess(*ROWS[77]), "__id__": "77"}, dataset[77])
    texts = ["", "a [PAD] b", ROWS[0][1]]
    assert_same(recipe.encode_queries(texts), plain.queries(texts))
    assert_same(recipe.encode_passages(texts), plain.passages(texts))


@pytest.mark.parametrize("wrong", [{"accumsteps": 3}, {"accumsteps": 2, "layout": "flat"}])
def test_sub_batches_that_cannot_be_made_are_refused(out, wrong):
    with pytest.raises(shardprep.OptionError, match="accumsteps"):
        shardprep.loader(out, 32, **wrong)
