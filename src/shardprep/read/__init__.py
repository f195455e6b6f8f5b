"""The reader: decide the order, fetch and check the bytes, and assemble batches."""
