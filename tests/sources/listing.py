"""The source layer as a recipe uses it."""

from shardprep.recipes.base import image_files
from shardprep.sources.detect import open_source
from shardprep.sources.folders import is_wanted
from shardprep.sources.model import FileKind, Schema, SourceOptions


def scan_folder(root, wanted, weight, survey):
    source = open_source(root, Schema(FileKind("file", wanted)), SourceOptions())
    return (row.as_input(weight) for row in source.rows(survey))


def is_image_file(path):
    return is_wanted(image_files(), path)


def is_page_file(path):
    return is_wanted(image_files(pdfs=True), path)
