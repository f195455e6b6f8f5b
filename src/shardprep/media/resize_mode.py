"""The ways to resize. They lie apart from `images`, so that naming one imports no decoder."""

from typing import Literal

ResizeMode = Literal["fast", "exact", "draft"]
