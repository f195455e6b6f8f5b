"""Fuzzing the parsers that this project wrote."""
