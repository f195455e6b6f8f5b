"""Three ranks are killed and two resume. Those two also run Accelerate, as launches are slow."""

import pytest

import shardprep
from tests.recipes.examples import EXAMPLES
from tests.trainers.launching import run, torchrun

pytestmark = pytest.mark.slow

LOADERS = [*EXAMPLES, "by length", "mix"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("torchrun")


@pytest.fixture(scope="module")
def killed(datasets, folder):
    return run(torchrun(3), "plain.py", datasets, folder / "killed", ranks=3, killed=True)


@pytest.fixture(scope="module")
def resumed(datasets, folder, killed):
    return run(torchrun(2), "resumed.py", datasets, folder / "resumed", ranks=2)


@pytest.fixture(scope="module")
def accelerated(resumed):
    return [rank["accelerate"] for rank in resumed]


def every_id(datasets, name):
    dataset = shardprep.open(datasets / (name if name in EXAMPLES else "naflex"))
    if name != "mix":
        return sorted(dataset.ids())
    return sorted(
        f"{n}:{each}" for n, side in enumerate(dataset.split(0.25)) for each in side.ids()
    )


def together(steps_by_rank):
    """The ranks' ids, step by step. It fails unless they took as many steps."""
    return [each for step in zip(*steps_by_rank, strict=True) for ids in step for each in ids]


@pytest.mark.parametrize("name", LOADERS)
def test_the_state_is_the_same_on_every_rank(killed, name):
    assert killed[0][name]["state"] == killed[1][name]["state"] == killed[2][name]["state"]


@pytest.mark.parametrize("name", LOADERS)
def test_a_killed_job_resumes_on_fewer_ranks_with_the_unseen_samples(
    datasets, killed, resumed, name
):
    saved, lost = (together(rank[name][key] for rank in killed) for key in ("saved", "lost"))
    rest = together(rank[name]["loops"][0] for rank in resumed)
    assert set() < set(lost) <= set(rest)
    assert sorted(saved + rest) == every_id(datasets, name)
    assert [rank[name]["epoch"] for rank in resumed] == [3, 3]


@pytest.mark.parametrize("name", LOADERS)
def test_the_epoch_after_a_resume_is_whole(datasets, resumed, name):
    loops = [rank[name]["loops"][1] for rank in resumed]
    assert sorted(together(loops)) == every_id(datasets, name)
    assert list(map(len, loops)) == [rank[name]["length"] for rank in resumed]


def test_accelerate_saves_and_restores_the_loaders_place(datasets, accelerated):
    saved = together(rank["saved"] for rank in accelerated)
    rest, after = (together(rank["loops"][n] for rank in accelerated) for n in range(2))
    assert sorted(saved + rest) == sorted(after) == every_id(datasets, "naflex")
    assert saved + rest != after
    assert [rank["epoch"] for rank in accelerated] == [3, 3]


def test_sharing_out_twice_is_refused_on_every_rank(accelerated):
    for rank in accelerated:
        assert len(rank["twice"]) == 8
        for way, outcome in rank["twice"].items():
            assert "would share that out again" in outcome, way


def test_dispatching_batches_that_vary_in_size_is_refused(accelerated):
    assert all("vary in size" in rank["uneven"] for rank in accelerated)


@pytest.mark.parametrize("way", ["world_size=1", "skip_first_batches", "map-style"])
def test_sharing_out_once_gives_every_sample_once(photos, accelerated, way):
    (batch,) = shardprep.loader(photos, 20, normalize=False)
    expected = sorted(batch["patches"].flatten(1)[:, :48].tolist())
    assert len(set(map(tuple, expected))) == 20
    assert sorted(row for rank in accelerated for row in rank["once"][way]) == expected
