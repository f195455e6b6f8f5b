"""Warnings that several recipes give, each to follow "N of the samples"."""

DOUBLY_ENCODED = "hold doubly encoded UTF-8, such as Ã© for é. The text was kept as it is."
