import itertools
from collections import Counter, defaultdict

import pytest

import shardprep
from tests.batches import assert_same
from tests.recipes.patches.frames import crop, run, write_frames


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_frames(tmp_path_factory.mktemp("live") / "frames", [(40, 38)])
    run(root, live_jitter=True, padding=3, threshold=0.3)
    return root


def loader(root, **options):
    return shardprep.loader(root.parent / "out", with_ids=True, extras=["position"], **options)


def test_offsets_are_uniform_among_those_that_pass_the_mask(root):
    passing = defaultdict(set)
    for top, left in itertools.product(range(32), range(32)):
        if top % 8 < 4 and left % 8 < 4 and crop(root / "mask/0.png", (top, left)).mean() > 0.3:
            passing[f"0.png#0.{top // 8}.{left // 8}"].add((top, left))
    assert len({len(places) for places in passing.values()}) > 1

    drawn, batches, epochs = defaultdict(Counter), loader(root), 400
    for ids, batch in (step for _ in range(epochs) for step in batches):
        for cell, position in zip(ids, batch["position"].tolist(), strict=True):
            drawn[cell][tuple(position)] += 1
    assert {cell: set(counts) for cell, counts in drawn.items()} == passing
    squares = [
        (count - epochs / len(counts)) ** 2 / (epochs / len(counts))
        for counts in drawn.values()
        for count in counts.values()
    ]
    assert 0.5 < sum(squares) / (len(squares) - len(drawn)) < 1.5  # Chi-squared, over its mean.


def test_a_patch_is_what_lies_at_its_position(root, either_kernels):
    [(_, batch)] = loader(root, seed=4, shuffle=True)
    for row, position in enumerate(batch["position"].tolist()):
        for field in ("input", "target", "mask"):
            assert_same(batch[field][row], crop(root / field / "0.png", position, padding=3))


def test_resuming_on_other_ranks_draws_the_same_offsets(root):
    def places(steps):
        return {
            cell: at
            for ids, batch in steps
            for cell, at in zip(ids, batch["position"].tolist(), strict=True)
        }

    whole, first = (loader(root, batch_size=2, shuffle=True, seed=9) for _ in range(2))
    whole.set_epoch(5)
    first.set_epoch(5)
    seen = places(itertools.islice(first, 1))
    for rank in range(2):
        rest = loader(root, batch_size=3, shuffle=True, seed=9, rank=rank, world_size=2)
        rest.load_state_dict(first.state_dict())
        seen |= places(rest)
    assert seen == places(whole) != places(whole)
    whole.dataset.set_epoch(5, seed=9)
    assert {sample["__id__"]: list(sample["position"]) for sample in whole.dataset} == seen
