"""The kinds of value in a sample. Each knows how it is stored, padded, read and shown.

Workers import these too, so torch is imported only where a tensor is made.
"""
