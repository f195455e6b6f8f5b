"""Ids back to text, by the dataset's own copy of its tokenizer."""

import functools
from collections.abc import Mapping, Sequence

from shardprep.errors import DamagedDataError
from shardprep.media.text.library import Tokenizer, build_tokenizer
from shardprep.media.text.stored import DEFINITION

UNFINISHED = "\ufffd"
"""Ends the text of ids that stop inside a character."""


class Vocabulary:
    def __init__(self, assets: Mapping[str, bytes], label: str) -> None:
        self._assets = assets
        self._label = label

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer | None:
        if (definition := self._assets.get(DEFINITION)) is None:
            return None
        try:
            tokenizer = build_tokenizer(definition.decode())
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in the library is no Exception.
            cause = error.__cause__ or error
            raise DamagedDataError(
                f"{self._label} holds a tokenizer that cannot be read: {cause}.\n"
                "Install the tokenizers that prep info names, or prepare the dataset again."
            ) from error
        return tokenizer

    @functools.cached_property
    def special(self) -> set[int]:
        added = self._tokenizer.get_added_tokens_decoder() if self._tokenizer else {}
        return {number for number, token in added.items() if token.special}

    def token(self, number: int) -> str | None:
        tokenizer = self._tokenizer
        return tokenizer.id_to_token(number) if tokenizer and 0 <= number < 2**32 else None

    def text_after(self, before: Sequence[int], ids: Sequence[int]) -> str:
        """What `ids` add to a text. Spaces and word pieces depend on what is `before` them."""
        assert self._tokenizer
        decode = functools.partial(self._tokenizer.decode, skip_special_tokens=False)
        start, whole = decode(list(before)), decode([*before, *ids])
        return str(whole[len(start) :] if whole.startswith(start) else decode(list(ids)))
