"""The files of a dataset, byte by byte. docs/format.md describes them."""
