"""Turn image files and in-memory images into upright RGB arrays of any size."""

from shardprep.media.images.formats import is_image_file
from shardprep.media.images.picture import Picture
from shardprep.media.images.reader import ImageReader
from shardprep.media.images.versions import library_versions
from shardprep.media.resize_mode import ResizeMode

__all__ = ["ImageReader", "Picture", "ResizeMode", "is_image_file", "library_versions"]
