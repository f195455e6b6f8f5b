"""How a recipe with the option `tokenizer` records it, and finds it again for inference."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from shardprep.errors import DatasetError, StorageError
from shardprep.interface import LOCATION, Facts, Recipe
from shardprep.interface.options import portable_name

if TYPE_CHECKING:
    from shardprep.media.text import TokenizerSpec


@dataclass(frozen=True, kw_only=True)
class TokenizerRecipe(Recipe):
    fingerprint: str | None = field(default=None, metadata=LOCATION)
    """Refuse any other tokenizer than the one with this fingerprint."""
    stored: tuple[str, Mapping[str, bytes]] | None = field(
        default=None, metadata=LOCATION, repr=False, compare=False
    )
    """The name of a dataset's tokenizer, and the assets that hold it."""

    def options(self) -> dict[str, Any]:
        # The facts have the tokenizer's fingerprint, which says more than where it lay.
        options = super().options()
        return {**options, "tokenizer": portable_name(options["tokenizer"])}

    @classmethod
    def restore(cls, options: Mapping[str, Any], facts: Facts) -> Self:
        fingerprint = facts["tokenizer_fingerprint"] if options["tokenizer"] else None
        return cls(**options, fingerprint=fingerprint)

    def with_assets(self, assets: Mapping[str, bytes]) -> Self:
        return replace(self, stored=(self._tokenizer_name, assets)) if self.fingerprint else self

    def tokenizer_spec(self) -> TokenizerSpec:
        """The dataset's own copy, unless that is gone or the option now names another."""
        from shardprep.media.text import load_same_tokenizer
        from shardprep.media.text.stored import stored_tokenizer

        if self.stored and self.stored[0] == self._tokenizer_name:
            with suppress(DatasetError, StorageError):
                return stored_tokenizer(self.stored[1])
        return load_same_tokenizer(self._tokenizer_name, self.fingerprint)

    @property
    def _tokenizer_name(self) -> str:
        return str(vars(self)["tokenizer"])  # Each subclass declares it, with its own default.
