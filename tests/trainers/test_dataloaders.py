"""The loader inside torch's DataLoader and torchdata's StatefulDataLoader."""

import copy
import itertools
import multiprocessing

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardprep

pytestmark = pytest.mark.slow

WORKERS = {
    "none": {},
    "new": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}
STEPS = 7
with_any_workers = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)


def loader(photos, batch_size=3):
    return shardprep.loader(photos, batch_size, shuffle=True, with_ids=True)


def take(batches, count=None):
    return [list(ids) for ids, _ in itertools.islice(batches, count)]


@pytest.fixture(scope="module")
def epochs(photos):
    bare = loader(photos)
    return [take(bare) for _ in range(6)]


@with_any_workers
@pytest.mark.parametrize("wrapper", [DataLoader, StatefulDataLoader])
def test_epochs_move_on_without_set_epoch_and_obey_it(photos, epochs, wrapper, workers):
    wrapped = wrapper(inner := loader(photos), batch_size=None, **workers)
    assert [take(wrapped), take(wrapped, STEPS), take(wrapped, 2)] == [*epochs[:2], epochs[2][:2]]
    for epoch in (5, 0, 0):
        inner.set_epoch(epoch)
        assert take(wrapped) == epochs[epoch]
    assert (inner.epoch, take(inner), take(wrapped)) == (1, epochs[1], epochs[2])


@with_any_workers
@pytest.mark.parametrize("sets_epoch", [False, True])
@pytest.mark.parametrize("stop", [0, 3, STEPS, "after the loop"])
def test_a_resume_in_a_later_epoch_goes_on_from_there(photos, epochs, workers, stop, sets_epoch):
    first = StatefulDataLoader(loader(photos), batch_size=None, **workers)
    first.dataset.set_epoch(2)
    take(first)
    ended = stop == "after the loop"
    take(iter(first), None if ended else stop)
    resumed = StatefulDataLoader(loader(photos), batch_size=None, **workers)
    resumed.load_state_dict(first.state_dict())
    expected = {4: epochs[4], 5: epochs[5]} if ended else {3: epochs[3][stop:], 4: epochs[4]}
    for epoch, batches in expected.items():
        if sets_epoch:
            resumed.dataset.set_epoch(epoch)
        assert take(resumed) == batches


@with_any_workers
def test_an_epoch_that_workers_prefetch_whole_is_not_skipped(photos, workers):
    bare = loader(photos, 20)
    first, resumed = (StatefulDataLoader(loader(photos, 20), None, **workers) for _ in range(2))
    assert take(first) == take(bare)
    resumed.load_state_dict(first.state_dict())
    assert [take(resumed), take(resumed)] == [take(bare), take(bare)]


def test_spawned_workers_resume_and_move_the_epoch_on(photos, epochs):
    first = StatefulDataLoader(loader(photos), batch_size=None, num_workers=2)
    first.dataset.set_epoch(3)
    take(first, 2)
    resumed = StatefulDataLoader(
        inner := loader(photos), batch_size=None, num_workers=2, multiprocessing_context="spawn"
    )
    resumed.load_state_dict(first.state_dict())
    assert [take(resumed), take(inner)] == [epochs[3][2:], epochs[4]]


def test_the_original_refuses_to_save_a_place_that_only_workers_know(photos):
    take(DataLoader(inner := loader(photos), batch_size=None, num_workers=1), 2)
    with pytest.raises(shardprep.OptionError, match="StatefulDataLoader"):
        inner.state_dict()
    take(DataLoader(inner, batch_size=None), 2)
    assert inner.state_dict()["legs"][0]["steps"] == 2


@with_any_workers
def test_a_state_loaded_into_the_original_is_used_once(photos, epochs, workers):
    (bare := loader(photos)).set_epoch(3)
    take(bare, 2)
    wrapped = DataLoader(inner := loader(photos), batch_size=None, **workers)
    inner.load_state_dict(bare.state_dict())
    assert take(wrapped, 1) == epochs[3][2:3]
    inner.set_epoch(3)
    assert [take(wrapped), take(wrapped)] == [epochs[3][2:], epochs[4]]


def test_a_state_that_comes_too_late_for_persistent_workers_is_refused(photos):
    take(bare := loader(photos), 2)
    take(wrapped := DataLoader(loader(photos), batch_size=None, **WORKERS["persistent"]))
    wrapped.dataset.load_state_dict(bare.state_dict())
    wrapped.dataset.set_epoch(0)
    with pytest.raises(shardprep.OptionError, match="persistent workers had started"):
        take(wrapped)
    wrapped._iterator._shutdown_workers()  # Left to the garbage collector, this takes ten seconds.


def test_copies_and_forked_ranks_keep_epochs_of_their_own(photos, epochs):
    def read(source):
        assert take(DataLoader(source, batch_size=None, num_workers=1)) == epochs[0]

    inner = loader(photos)
    for _ in range(2):
        (rank := multiprocessing.get_context("fork").Process(target=read, args=[inner])).start()
        rank.join(60)
        assert rank.exitcode == 0
    read(copy.deepcopy(inner))
    read(inner)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_the_map_style_dataset_resumes_with_the_unseen_samples(photos, num_workers):
    dataset = shardprep.open(photos)

    def collate(samples):
        return [sample["__id__"] for sample in samples], dataset.collate(samples)

    torch.manual_seed(0)
    first, resumed = (
        StatefulDataLoader(dataset, 3, True, num_workers=num_workers, collate_fn=collate)
        for _ in range(2)
    )
    seen = take(first, 3)
    resumed.load_state_dict(first.state_dict())
    assert sorted(itertools.chain(*seen, *take(resumed))) == sorted(dataset.ids())
