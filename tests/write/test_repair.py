import pytest

import shardprep
from shardprep.format.shard_index import ShardIndex
from tests.commands import contents, flip, prep
from tests.write.jobs import NAMES, grow


def test_after_repair_the_original_command_rebuilds_just_the_damaged_shards(finished, clean):
    flip(finished.out / "shard-000000.tar", 2048 + 512 + 130)
    flip(finished.out / "index/shard-000002.idx", -9)
    message = prep("verify", finished.out, status=1).stderr
    assert (
        "shard-000000.tar fails its checksum in 1 of its 2 records, first at sample '1.txt'"
        in message
    )
    assert ("shard-000002.idx" in message, "shard-000001" in message) == (True, False)
    damaged = contents(finished.out)
    assert "Now rerun" in prep("verify", finished.out, "--repair").stderr
    assert damaged.items() <= contents(finished.out).items()
    finished.run()
    assert (finished.encoded(), contents(finished.out)) == (NAMES[:2] + NAMES[4:], clean)
    assert shardprep.verify(finished.out, repair=True) == []


def test_an_append_rebuilds_its_own_marked_shard(finished):
    grow(finished, "6.txt")
    finished.run(append=True)
    whole = contents(finished.out)
    flip(finished.out / "shard-000003.tar", 10)
    assert len(shardprep.verify(finished.out, repair=True)) == 1
    finished.run(append=True)
    assert contents(finished.out) == whole


@pytest.mark.parametrize("harm", ["damaged", "marked", "deleted"])
def test_an_append_rebuilds_the_index_of_a_shard_with_a_rejection(finished, harm):
    grow(finished, "6.txt")
    finished.spoil("7.txt")
    assert finished.run(append=True).rejected == 1
    whole, index = contents(finished.out), finished.out / "index/shard-000003.idx"
    flip(index, -9)
    if harm == "marked":
        shardprep.verify(finished.out, repair=True)
    elif harm == "deleted":
        index.unlink()
    assert finished.run(append=True).added == 0
    assert (finished.encoded(), contents(finished.out)) == (["6.txt", "7.txt"], whole)


def test_repair_leaves_a_surplus_shard_to_its_owner(finished):
    (finished.out / "shard-000009.tar").write_text("mine")
    with pytest.raises(shardprep.DamagedDataError, match="Move away"):
        shardprep.verify(finished.out, repair=True)
    assert (finished.out / "shard-000009.tar").read_text() == "mine"


def test_an_index_that_describes_another_array_than_its_tar_holds_is_named(finished, monkeypatch):
    place = ShardIndex.place

    def wrong(index, member, record):
        found = place(index, member, record)
        return found._replace(shape=[1, *found.shape]) if index.number == 1 else found

    monkeypatch.setattr(ShardIndex, "place", wrong)
    with pytest.raises(shardprep.DamagedDataError, match=r"000001\.tar does not match its index"):
        shardprep.verify(finished.out)
