"""Read arrays from npy files, Kaldi arks and HDF5 files. Nothing is ever unpickled."""

from shardprep.media.arrays.ark_entries import ArkEntry, parse_ark_entry
from shardprep.media.arrays.ark_listing import is_ark, list_ark
from shardprep.media.arrays.ark_reader import ArkReader, decode_ark_object, probe_ark, read_ark
from shardprep.media.arrays.hdf5 import Hdf5Reader
from shardprep.media.arrays.hdf5_listing import list_hdf5
from shardprep.media.arrays.npy import decode_npy, read_npy

__all__ = [
    "ArkEntry",
    "ArkReader",
    "Hdf5Reader",
    "decode_ark_object",
    "decode_npy",
    "is_ark",
    "list_ark",
    "list_hdf5",
    "parse_ark_entry",
    "probe_ark",
    "read_ark",
    "read_npy",
]
