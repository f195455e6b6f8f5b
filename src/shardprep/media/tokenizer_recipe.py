"""How a recipe with the option `tokenizer` records it, and finds it again for inference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from shardprep.interface import LOCATION, Facts, Recipe
from shardprep.interface.options import portable_name


@dataclass(frozen=True, kw_only=True)
class TokenizerRecipe(Recipe):
    fingerprint: str | None = field(default=None, metadata=LOCATION)
    """Refuse any other tokenizer than the one with this fingerprint."""

    def options(self) -> dict[str, Any]:
        # The facts have the tokenizer's fingerprint, which says more than where it lay.
        options = super().options()
        return {**options, "tokenizer": portable_name(options["tokenizer"])}

    @classmethod
    def restore(cls, options: Mapping[str, Any], facts: Facts) -> Self:
        fingerprint = facts["tokenizer_fingerprint"] if options["tokenizer"] else None
        return cls(**options, fingerprint=fingerprint)
