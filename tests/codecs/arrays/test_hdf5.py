import h5py
import numpy as np
import pytest

import shardprep
from shardprep.codecs.arrays.hdf5 import Hdf5Lister, list_hdf5, open_hdf5, read_hdf5
from shardprep.errors import BadInputError, SourceError
from tests.codecs.audio.sounds import saved


def read(path, key):
    with open_hdf5(path) as file:
        return read_hdf5(file, key)


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["z"] = np.arange(6, dtype=">f4").reshape(2, 3)
        file["group/scalar"] = 7
        file["group/up"] = file["/"]
        file["link"] = h5py.SoftLink("/z")
        file["lost"] = h5py.SoftLink("/nowhere")
        file["text"] = "words"
        file.create_dataset("unwritten", (1 << 40,), "u1", chunks=(1024,))
    return str(tmp_path / "a.h5")


def test_every_dataset_is_listed_once_with_its_size(path):
    listed = list(list_hdf5(Hdf5Lister(path)))
    assert [key for key, _ in listed] == ["group/scalar", "link", "lost", "text", "unwritten", "z"]
    assert listed[-1] == ("z", 24)


def test_datasets_are_read_at_any_depth(path):
    assert read(path, "link").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert read(path, "z").dtype == np.float32
    assert read(path, "group/scalar").tolist() == [7]


@pytest.mark.parametrize(
    ("key", "reason"),
    [("text", "strings"), ("group", "group"), ("lost", "no dataset"), ("unwritten", "stores 0")],
)
def test_what_is_not_an_array_of_numbers_is_rejected(path, key, reason):
    with pytest.raises(BadInputError, match=reason):
        read(path, key)


def test_a_damaged_chunk_rejects_only_its_dataset(tmp_path):
    path = str(tmp_path / "a.h5")
    with h5py.File(path, "w") as file:
        file["good"] = [1]
        bad = file.create_dataset("bad", (9,), "u1", compression="gzip")
        bad.id.write_direct_chunk((0,), b"not gzip")
    with pytest.raises(BadInputError, match="bad is damaged"):
        read(path, "bad")
    assert read(path, "good").tolist() == [1]


def test_a_virtual_dataset_is_never_filled_in_for_a_lost_source(tmp_path):
    sources = {
        "beside": ("part.h5", "x"),
        "moved": ("/old/place/part.h5", "x"),
        "percent": ("100%%.h5", "x"),
        "own": (".", "x"),
        "no file": ("gone.h5", "x"),
        "no dataset": ("part.h5", "y"),
        "not own": (".", "y"),
    }
    for name in ("part.h5", "100%.h5", "a.h5"):
        with h5py.File(path := str(tmp_path / name), "w") as file:
            file["x"] = [1, 2]
    with h5py.File(path, "a") as file:
        for key, source in sources.items():
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource(*source, (2,))
            file.create_virtual_dataset(key, layout)
    for key in list(sources)[:4]:
        assert read(path, key).tolist() == [1, 2]
    for key in list(sources)[4:]:
        with pytest.raises(BadInputError, match="which is missing"):
            read(path, key)


def test_a_file_that_is_not_hdf5_is_told_from_one_that_cannot_be_opened(tmp_path):
    data = [(saved(tmp_path, b"a b\n", "a.scp"), "x", "hdf5")]
    with pytest.raises(SourceError, match=r"a\.scp: it is not an HDF5 file"):
        shardprep.prepare("speech", None, tmp_path / "out", data=data)
    with pytest.raises(OSError, match="No such file"):
        list(list_hdf5(Hdf5Lister(str(tmp_path / "gone"))))
