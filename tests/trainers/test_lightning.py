import warnings

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import shardprep
from tests.trainers.jobs.fitting import Recorder, trainer
from tests.trainers.launching import run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning")]


@pytest.fixture(scope="module")
def reports(datasets, tmp_path_factory):
    return run([], "fitting.py", datasets, tmp_path_factory.mktemp("ddp"), ranks=2)


@pytest.fixture(params=["before", "in hooks"])
def ranks(request, reports):
    """What each rank saw, with loaders made before `fit` or in the module's hooks."""
    return [report[request.param] for report in reports]


def ids_in(trained, epoch):
    return [each for at, ids in trained if at == epoch for each in ids]


def test_ddp_trains_on_each_sample_once_in_a_new_order_each_epoch(photos, ranks):
    trained = [step for rank in ranks for step in rank["whole"]["trained"]]
    epochs = [ids_in(trained, epoch) for epoch in range(3)]
    assert list(map(sorted, epochs)) == [sorted(shardprep.open(photos).ids())] * 3
    assert len(set(map(tuple, epochs))) == 3


def test_validation_is_whole_after_the_sanity_check_left_early(photos, ranks):
    loops = zip(*(rank["whole"]["validated"] for rank in ranks), strict=True)
    sanity, *rest = (sorted(first + second) for first, second in loops)
    assert len(sanity) == 12
    assert rest == [sorted(shardprep.open(photos).ids())] * 3


def test_a_resumed_fit_has_the_batches_and_epochs_that_it_would_have_had(ranks):
    for rank in ranks:
        assert len(rank["resumed"]) == 8
        for checkpoint, resumed in rank["resumed"].items():
            step = int(checkpoint.split()[1])
            assert resumed["trained"] == rank["whole"]["trained"][step:], checkpoint
            assert resumed["validated"][-1] == rank["whole"]["validated"][-1], checkpoint


def test_a_dataloader_with_workers_does_not_replay_the_first_epoch(photos):
    def fit(wrap):
        loader = shardprep.loader(photos, 3, shuffle=True, with_ids=True)
        trainer(max_epochs=3).fit(model := Recorder(), wrap(loader))
        return model.trained

    assert fit(lambda each: DataLoader(each, None, num_workers=2)) == fit(lambda each: each)


@pytest.mark.parametrize(
    ("step", "batch_size", "lost"), [(4, 4, 2), (4, 2, 0), (4, 1, 0), (10, 4, 0)]
)
def test_steps_that_lightning_cuts_from_a_resized_epoch_come_with_a_warning(
    photos, tmp_path, step, batch_size, lost
):
    def fit(batch_size, checkpoint=None, **options):
        loader = shardprep.loader(photos, batch_size, shuffle=True, with_ids=True)
        trainer(max_epochs=2, **options).fit(model := Recorder(), loader, ckpt_path=checkpoint)
        return model.trained

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    before = fit(2, callbacks=[saver])[:step]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        after = fit(batch_size, tmp_path / f"step={step}.ckpt")
    said = [str(each.message) for each in caught if "steps early" in str(each.message)]
    assert [f" {lost} steps early" in each for each in said] == [True] * bool(lost)
    assert len(set(ids_in(before + after, 0))) == 20 - lost * batch_size
    assert len(set(ids_in(after, 1))) == 20


def test_epochs_that_differ_in_steps_come_with_a_warning(photos):
    loader = shardprep.loader(photos, max_batch_length=60, samples_per_epoch=8, with_ids=True)
    with pytest.warns(UserWarning, match="these epochs differ in steps"):
        trainer(max_epochs=1).fit(Recorder(), loader)
