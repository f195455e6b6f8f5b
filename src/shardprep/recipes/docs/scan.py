"""Listing pages: an input for each page of each row or file."""

import functools
import json
import os
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from shardprep.errors import BadInputError, OptionError
from shardprep.interface import Input, Survey
from shardprep.media.files import explain_fault
from shardprep.media.folders import scan_folder
from shardprep.media.image_manifest import (
    images_root,
    is_folder_source,
    naming_the_file,
    scan_image_manifest,
)
from shardprep.media.images import count_pages, is_page_file
from shardprep.media.text import TokenizerSpec, load_same_tokenizer
from shardprep.recipes.docs.prompts import Prompter
from shardprep.recipes.docs.recipe import IMAGE_TOKEN, Docs

_KNOWN_COLUMNS = ("text", "page", "labels", "metadata")
_RECORD_OVERHEAD = 8192


class Scanned(NamedTuple):
    tokenizer: TokenizerSpec
    pages: "array[int]"
    """A `page_key` for each input, by which workers know the pages that rows share."""


def page_key(item: Input) -> int:
    return xxh3_64_intdigest(json.dumps([item.files[0].path, item.payload["page"]]).encode())


def scan(recipe: Docs, source: str, survey: Survey) -> Iterator[Input]:
    tokenizer = load_same_tokenizer(recipe.tokenizer, recipe.fingerprint)
    survey.facts.update(Prompter(recipe, tokenizer).facts)
    survey.for_workers = scanned = Scanned(tokenizer, array("Q"))
    root = images_root(source, recipe.data_root)
    pages_in = functools.lru_cache(1024)(functools.partial(_count_pages, root))
    unused: set[str] = set()
    for item in _rows(recipe, source, survey):
        try:
            if item.problem:
                raise BadInputError(item.problem)
            row = item.payload or {}
            for column in sorted(
                row.keys() - {*_KNOWN_COLUMNS, _answer_column(recipe, row)} - unused
            ):
                unused.add(column)
                survey.warnings.append(f"the column {column!r} is not kept; put it in metadata.")
            pages = _pages(item._replace(payload=_payload(recipe, row)), row.get("page"), pages_in)
        except BadInputError as error:
            yield item._replace(problem=str(error), payload=None)
            continue
        for page in pages:
            scanned.pages.append(page_key(page))
            yield page


def _rows(recipe: Docs, source: str, survey: Survey) -> Iterator[Input]:
    assert recipe.max_tiles
    weight = (recipe.max_tiles + recipe.overview) * 3 * recipe.side**2 + _RECORD_OVERHEAD
    if not is_folder_source(source, recipe.data_root, recipe.encoding, is_page_file):
        columns = {"free": ["text"], "numeric": ["page"], "nested": ["labels", "metadata"]}
        return scan_image_manifest(source, recipe.data_root, recipe.encoding, weight, **columns)
    if recipe.answer:
        raise OptionError(f"--answer names a manifest's column, and {source} is a folder.")
    return scan_folder(source, is_page_file, weight, survey)


def _payload(recipe: Docs, row: dict[str, Any]) -> dict[str, Any]:
    text = row.get("text", IMAGE_TOKEN)
    if not isinstance(text, str):
        raise BadInputError(f"its text must be a string, not {json.dumps(text):.60}")
    return {
        "text": text,
        "labels": row.get("labels", {}),
        "metadata": row.get("metadata", {}),
        "answer": recipe.answer and _answer(recipe, row),
    }


def _answer_column(recipe: Docs, row: dict[str, Any]) -> str | None:
    return recipe.answer and (
        recipe.answer if recipe.answer in row else recipe.answer.split(".")[0]
    )


def _answer(recipe: Docs, row: dict[str, Any]) -> str:
    assert recipe.answer
    value: Any = row
    for key in [recipe.answer] if recipe.answer in row else recipe.answer.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        raise BadInputError(f"it has no {recipe.answer}, which --answer names")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pages(item: Input, wanted: float | None, pages_in: Callable[[str], int]) -> list[Input]:
    with naming_the_file(item):
        count = pages_in(item.files[0].path)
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


def _count_pages(root: str, path: str) -> int:
    try:
        return count_pages(os.path.join(root, path))
    except PermissionError:
        raise BadInputError("permission to read the file is denied") from None
    except OSError as error:
        raise explain_fault(os.path.join(root, path), error) from error
