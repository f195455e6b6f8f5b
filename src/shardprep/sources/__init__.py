"""The user's data as rows, wherever and however it lies. Nothing here knows a recipe or a codec.

`model` has the types, and `detect.open_source` picks the source for a path.
"""
