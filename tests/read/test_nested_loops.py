"""Several loops over one loader: a peek, an inner pass, or an iterator that was abandoned."""

import copy
import itertools

import pytest

import shardprep
from tests.batches import ids_of

STEPS = 7
OVERLAP = "loader of its own"


@pytest.fixture
def new(out):
    dataset = shardprep.open(out)
    return lambda: shardprep.loader(dataset, 8, shuffle=True, with_ids=True)


@pytest.fixture
def plain(new):
    """The ids and the state at each step of two epochs."""
    loader = new()
    return [(ids, loader.state_dict()) for _ in range(2) for ids, _ in loader]


@pytest.mark.parametrize("at", [0, 2, STEPS - 1])
def test_a_peek_inside_the_loop_changes_no_batch_and_no_state(new, plain, at):
    loader, seen = new(), []
    for _ in range(2):
        for step, (ids, _) in enumerate(loader):
            if step == at:
                next(iter(loader))
            seen.append((ids, loader.state_dict()))
    assert seen == plain


@pytest.mark.parametrize("at", [1, STEPS - 1])
@pytest.mark.parametrize("count", [3, STEPS, None])
def test_after_an_inner_pass_the_state_is_refused_until_the_next_batch(new, plain, at, count):
    loader, seen = new(), []
    for _ in range(2):
        for step, (ids, _) in enumerate(loader):
            seen.append((ids, loader.state_dict()))
            if step == at:
                list(itertools.islice(loader, count))
                with pytest.raises(shardprep.OptionError, match=OVERLAP):
                    loader.state_dict()
    assert seen == plain


def test_an_inner_pass_with_an_epoch_of_its_own_leaves_no_wrong_state(new):
    outer = iter(loader := new())
    next(outer)
    loader.set_epoch(9)
    list(loader)
    next(outer)
    with pytest.raises(shardprep.OptionError, match=OVERLAP):
        loader.state_dict()


def test_a_loop_that_was_taken_for_a_peek_says_that_the_state_was_wrong(new):
    outer = iter(loader := new())
    next(outer)
    list(loader)
    loader.state_dict()
    with pytest.raises(shardprep.OptionError, match="Do not resume"):
        next(outer)


@pytest.mark.parametrize(
    ("taken", "held", "sets_epoch"),
    [(1, False, False), (3, False, False), (1, True, False), (3, True, True)],
)
def test_a_peek_or_an_abandoned_loop_before_training_changes_nothing(
    new, plain, taken, held, sets_epoch
):
    earlier = iter(loader := new())
    list(itertools.islice(earlier, taken))
    if not held:
        del earlier
    seen = []
    for epoch in range(2):
        if sets_epoch:
            loader.set_epoch(epoch)
        seen += [(ids, loader.state_dict()) for ids, _ in loader]
        assert (loader.state_dict()["epoch"], loader.state_dict()["legs"]) == (epoch + 1, [])
    assert seen == plain


def test_loops_in_step_with_each_other_keep_their_state(new, plain):
    loader = new()
    assert [(ids, loader.state_dict()) for (ids, _), _ in zip(loader, loader, strict=False)] == (
        plain[:STEPS]
    )
    assert loader.epoch == 1


def test_a_copy_made_inside_the_loop_is_a_loader_of_its_own(new, plain):
    outer = iter(loader := new())
    list(itertools.islice(outer, 3))
    assert ids_of(other := copy.deepcopy(loader)) == [ids for ids, _ in plain[:STEPS]]
    assert (other.state_dict()["epoch"], loader.state_dict()) == (1, plain[2][1])
