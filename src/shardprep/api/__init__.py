"""The public functions. They join recipes to the writer and the reader, which know no recipe."""
