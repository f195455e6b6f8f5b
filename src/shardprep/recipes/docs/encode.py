"""The writing half: pages to uint8 tiles and token ids."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from shardprep.interface import FileStamp, Input, Record, Survey, Tally
from shardprep.media.files import explain_fault
from shardprep.media.image_manifest import naming_the_file
from shardprep.media.image_sources import image_source
from shardprep.media.input_files import InputFiles, place_of
from shardprep.media.limits import Limits
from shardprep.media.padding import token_dtype
from shardprep.media.spool import Spool, Tagged
from shardprep.media.tables.double_encoding import count_doubly_encoded
from shardprep.recipes.docs.prompts import Prompter
from shardprep.recipes.docs.recipe import IMAGE_TOKEN, Docs
from shardprep.recipes.docs.rows import payload_of, row_of
from shardprep.recipes.docs.scan import Scanned, page_key, page_name
from shardprep.recipes.docs.tiles import Pixels, cut_tiles


class DocsEncoder:
    def __init__(self, recipe: Docs, source: str, survey: Survey) -> None:
        scanned: Scanned = survey.for_workers
        self._recipe = recipe
        self._prompter = Prompter(recipe, scanned.tokenizer)
        self._id_type = token_dtype(survey.facts["vocab_size"])
        self._reader = recipe.image_reader(recipe.scheme.resample)
        self._files = InputFiles(
            image_source(source, recipe.data_root), recipe.encoding, Limits.of(recipe), kind="pages"
        )
        self._last_read: tuple[FileStamp | None, bytes] = (None, b"")
        self._pages = np.sort(np.frombuffer(scanned.pages, np.uint64))
        self._scratch = survey.scratch

    def prefetch(self, inputs: Sequence[Input]) -> None:
        self._files.prefetch(inputs)

    def __call__(self, item: Input) -> Iterator[Record | Tally]:
        row = item.payload
        with naming_the_file(item):
            if "sidecars" in place_of(item):
                row = row | payload_of(self._recipe, row_of(self._files.sidecars(item)))
            tiles = self._tiles(item)
        # A text that is its own answer must not also be the prompt.
        text = IMAGE_TOKEN if self._recipe.answer == "text" else row["text"]
        prompt = self._prompter(text, len(tiles), row["answer"])
        fields = {
            "text": row["text"],
            "labels": json.dumps(row["labels"]),
            "metadata": json.dumps(row["metadata"]),
            "page": row["page"],
            "answer_start": prompt.answer_start,
        }
        arrays = {"pixel_values": tiles, "input_ids": np.array(prompt.ids, self._id_type)}
        columns = {
            "length": [len(prompt.ids)],
            "tiles": [len(tiles)],
            "answer_start": [prompt.answer_start],
            "truncated": [prompt.truncated],
            "cut_at": [prompt.cut_at],
        }
        yield Record([item.id], arrays, fields, columns)
        yield Tally({**prompt.counts, **count_doubly_encoded(text, row["answer"])})

    def _read(self, item: Input) -> bytes:
        if self._last_read[0] != item.files[0]:  # The pages of one file come in a row.
            self._last_read = item.files[0], self._files.read(item)
        return self._last_read[1]

    def _tiles(self, item: Input) -> Pixels:
        def decode() -> Tagged:
            data, page = self._read(item), item.payload["page"] - 1
            return cut_tiles(self._recipe, self._reader.open_page(data, page, self._recipe.dpi)), 0

        key = np.uint64(page_key(item))
        uses = int(self._pages.searchsorted(key, "right") - self._pages.searchsorted(key))
        if uses < 2:
            return decode()[0]
        try:
            return Spool(self._scratch).use(page_name(item), decode, uses)[0]
        except OSError as error:
            raise explain_fault(self._scratch, error) from error
