"""A prepared DataLoader on one process. `test_torchrun.py` has Accelerate on two."""

import itertools

import pytest
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, IterableDataset

import shardprep

pytestmark = pytest.mark.slow


def loader(photos, **options):
    return shardprep.loader(photos, 4, shuffle=True, normalize=False, **options)


def take(batches, count=None):
    return [batch["patches"].sum((1, 2)).tolist() for batch in itertools.islice(batches, count)]


@pytest.fixture(params=[True, False], ids=["dispatched", "sharded"])
def prepare(request):
    def prepare(inner, num_workers=0, **options):
        config = DataLoaderConfiguration(dispatch_batches=request.param, **options)
        wrapped = DataLoader(inner, batch_size=None, num_workers=num_workers)
        return Accelerator(cpu=True, dataloader_config=config).prepare(wrapped)

    return prepare


def test_one_process_shares_nothing_out_and_is_not_refused(photos, prepare):
    half = {"rank": 1, "world_size": 2}
    assert take(prepare(loader(photos, **half))) == take(loader(photos, **half))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_accelerates_own_count_of_epochs_does_not_undo_a_resume(photos, prepare, num_workers):
    (bare := loader(photos)).set_epoch(3)
    prepared = prepare(inner := loader(photos), num_workers)
    inner.load_state_dict(bare.state_dict())
    assert [take(prepared), take(prepared)] == [take(bare), take(bare)]
    prepared.set_epoch(1)
    bare.set_epoch(1)
    assert take(prepared) == take(bare)


def test_a_place_that_accelerate_has_read_past_is_not_saved(photos, prepare):
    take(prepare(inner := loader(photos)), 2)
    with pytest.raises(shardprep.OptionError, match="ahead of your loop"):
        inner.state_dict()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_accelerates_stateful_dataloader_resumes_exactly(photos, prepare, num_workers):
    first, resumed = (
        prepare(loader(photos), num_workers, use_stateful_dataloader=True) for _ in range(2)
    )
    bare = loader(photos)
    assert [take(first), take(first)] == [take(bare), take(bare)]
    seen = take(first, 2)
    resumed.load_state_dict(first.state_dict())
    assert [seen + take(resumed), take(resumed)] == [take(bare), take(bare)]


def epoch(photos, number):
    (bare := loader(photos)).set_epoch(number)
    return take(bare)


@pytest.mark.parametrize("taken", [1, None], ids=["left early", "finished"])
@pytest.mark.parametrize("through_the_wrapper", [False, True])
def test_the_programs_own_set_epoch_is_obeyed_after_any_loop(
    photos, prepare, taken, through_the_wrapper
):
    prepared = prepare(inner := loader(photos))
    for number in (4, 5, 0, 1, 1, 0):
        (prepared if through_the_wrapper else inner).set_epoch(number)
        assert take(prepared, taken) == epoch(photos, number)[:taken]


@pytest.mark.parametrize("taken", [2, 5])
def test_a_place_restored_between_loops_is_kept(photos, prepare, taken):
    (bare := loader(photos)).set_epoch(3)
    take(bare, taken)
    take(prepared := prepare(inner := loader(photos)))
    inner.load_state_dict(bare.state_dict())
    if taken == len(bare):
        assert take(inner) == []  # Accelerate's dispatcher fails on an empty loop.
    else:
        assert take(prepared) == epoch(photos, 3)[taken:]
    assert take(prepared) == epoch(photos, 4)


def test_a_dataset_that_only_passes_set_epoch_on_does_not_undo_a_resume(photos):
    class Own(IterableDataset):
        def __init__(self, inner):
            self.parts, self.set_epoch = [inner], inner.set_epoch

        def __iter__(self):
            return iter(self.parts[0])

    (inner := loader(photos)).set_epoch(3)
    prepared = Accelerator(cpu=True).prepare(DataLoader(Own(inner), batch_size=None))
    assert [take(prepared), take(prepared)] == [epoch(photos, 3), epoch(photos, 4)]


def test_a_loader_that_no_wrapper_is_reading_keeps_its_state(photos, prepare):
    take(prepared := prepare(inner := loader(photos)), 1)
    other = loader(photos)
    other.set_epoch(3)
    other.set_epoch(prepared.iteration)
    for each in (inner, other):
        take(each, 2)
        assert (each.state_dict()["epoch"], each.state_dict()["legs"][0]["steps"]) == (0, 2)
