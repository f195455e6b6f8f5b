"""Decode arrays from npy files, Kaldi arks, HDF5 files and text. Nothing is ever unpickled."""
