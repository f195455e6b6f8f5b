"""Listing pages: an input for each page of each row or file."""

import functools
import json
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from shardprep.errors import BadInputError, OptionError
from shardprep.interface import Input, Survey
from shardprep.media.files import with_faults_explained
from shardprep.media.guarded import Guarded
from shardprep.media.image_manifest import naming_the_file, scan_image_manifest
from shardprep.media.image_sources import ImageSource, check_source, image_source, scan_files
from shardprep.media.images import count_pages, count_pages_read
from shardprep.media.images.pages import count_pdf
from shardprep.media.input_files import place_of
from shardprep.media.limits import Limits
from shardprep.media.search import PLACE, Found, Search
from shardprep.media.text import TokenizerSpec
from shardprep.media.text.stored import tokenizer_assets
from shardprep.recipes.docs.prompts import Prompter
from shardprep.recipes.docs.recipe import Docs
from shardprep.recipes.docs.rows import answer_column, payload_of
from shardprep.storage import join_source, redact

_KNOWN_COLUMNS = ("text", "page", "labels", "metadata", PLACE)
_RECORD_OVERHEAD = 8192


class Scanned(NamedTuple):
    tokenizer: TokenizerSpec
    pages: "array[int]"
    """A `page_key` for each input, by which workers know the pages that rows share."""


def page_name(item: Input) -> str:
    return json.dumps([item.files[0].path, item.payload["page"]])


def page_key(item: Input) -> int:
    return xxh3_64_intdigest(page_name(item).encode())


def scan(recipe: Docs, source: str, survey: Survey) -> Iterator[Input]:
    with Guarded(count_pdf, survey) as in_pdf:
        yield from _scan(recipe, source, survey, in_pdf)


def _scan(recipe: Docs, source: str, survey: Survey, in_pdf: Guarded[int]) -> Iterator[Input]:
    tokenizer = recipe.tokenizer_spec()
    survey.assets.update(tokenizer_assets(tokenizer))
    survey.facts.update(Prompter(recipe, tokenizer).facts)
    survey.for_workers = scanned = Scanned(tokenizer, array("Q"))
    images = image_source(source, recipe.data_root)
    pages_in = functools.lru_cache(1024)(functools.partial(_count_pages, in_pdf, images.root))
    warned_of: set[str] = set()
    for item, count in _rows(recipe, images, survey, in_pdf):
        try:
            if item.problem:
                raise BadInputError(item.problem)
            row = item.payload or {}
            kept = {*_KNOWN_COLUMNS, answer_column(recipe, row)}
            for column in sorted(row.keys() - kept - warned_of):
                warned_of.add(column)
                survey.warnings.append(f"the column {column!r} is not kept; put it in metadata.")
            usable = item._replace(payload=_payload(recipe, row))
            with naming_the_file(item):
                if isinstance(count, BadInputError):
                    raise BadInputError(str(count))
                count = pages_in(item.files[0].path) if count is None else count
                pages = _pages(usable, row.get("page"), count)
        except BadInputError as error:
            yield item._replace(problem=str(error), payload=None)
            continue
        for page in pages:
            scanned.pages.append(page_key(page))
            yield page


def _rows(
    recipe: Docs, source: ImageSource, survey: Survey, in_pdf: Guarded[int]
) -> Iterator[Found]:
    assert recipe.max_tiles
    weight = (recipe.max_tiles + recipe.overview) * 3 * recipe.side**2 + _RECORD_OVERHEAD
    label = f"a PDF of {redact(source.path)}"
    measure = functools.partial(count_pages_read, in_pdf=functools.partial(in_pdf, label))
    search = Search(int(recipe.max_member_size), pdfs=True, measure=measure)
    check_source(source, search, recipe.data_root, recipe.encoding)
    if source.kind == "manifest":
        columns = {"free": ["text"], "numeric": ["page"], "nested": ["labels", "metadata"]}
        yield from scan_image_manifest(
            source, search, recipe.encoding, Limits.of(recipe), weight, **columns
        )
        return
    answerable = not recipe.answer
    for found in scan_files(source, search, weight, survey):
        answerable = answerable or "sidecars" in place_of(found.item)
        if not answerable and not found.item.problem:
            raise OptionError(
                "--answer names a column of a manifest or of WebDataset shards, and "
                f"{redact(source.path)} is a plain {source.kind}."
            )
        yield found


def _payload(recipe: Docs, row: dict[str, Any]) -> dict[str, Any]:
    if PLACE not in row:
        return payload_of(recipe, row)
    # A shard's texts are left to the workers, so that the plan stays small.
    return row if "sidecars" in row[PLACE] else {**payload_of(recipe, row), PLACE: row[PLACE]}


def _pages(item: Input, wanted: float | None, count: int) -> list[Input]:
    if wanted is not None and not (wanted.is_integer() and 1 <= wanted <= count):
        raise BadInputError(f"it has pages 1 to {count}, so no page {wanted:g}")
    if wanted is not None or count == 1:
        return [item._replace(payload={**item.payload, "page": int(wanted or 1)})]
    return [
        item._replace(
            id=f"{item.id}#page={page}",
            source=f"{item.source} page {page}",
            payload={**item.payload, "page": page},
        )
        for page in range(1, count + 1)
    ]


def _count_pages(in_pdf: Guarded[int], root: str, path: str) -> int:
    full = join_source(root, path)
    return with_faults_explained(full, lambda: count_pages(full, functools.partial(in_pdf, full)))
