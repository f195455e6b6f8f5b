"""Turn image files, pages and in-memory images into upright RGB arrays of any size."""

from shardprep.media.images.pages import count_pages, count_pages_read
from shardprep.media.images.picture import Picture
from shardprep.media.images.reader import ImageReader
from shardprep.media.images.resize import Resample
from shardprep.media.images.versions import library_versions, pdf_library_versions
from shardprep.media.resize_mode import ResizeMode

__all__ = [
    "ImageReader",
    "Picture",
    "Resample",
    "ResizeMode",
    "count_pages",
    "count_pages_read",
    "library_versions",
    "pdf_library_versions",
]
