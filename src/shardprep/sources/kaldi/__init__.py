"""Kaldi's and ESPnet's files: one table for each field, joined by the ids of utterances.

`listing` reads the tables of a Kaldi folder, a folder of audio and `--data`, and `join` makes an
input of each id. Whatever needs a decoder is asked of the caller's `Inspector`.
"""
