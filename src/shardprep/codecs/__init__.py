"""Bytes in, arrays out. Nothing here knows a URL, a stamp or a source."""
