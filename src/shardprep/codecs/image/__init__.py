"""Image files, pages and in-memory images as upright RGB arrays of any size.

`reader` decodes, `probe` tells sizes and page counts, and `formats` tells images from other files.
Importing this package or `formats` loads no decoder.
"""

from typing import Literal

ResizeMode = Literal["fast", "exact", "draft"]
