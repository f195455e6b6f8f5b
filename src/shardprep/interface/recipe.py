"""The base class of recipes."""

import dataclasses
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

from shardprep.errors import OptionError
from shardprep.interface.collator import Collator
from shardprep.interface.definition import RecipeType, option_fields
from shardprep.interface.inputs import Input, Survey
from shardprep.interface.preview import Previewer
from shardprep.interface.records import Encoder

Facts = Mapping[str, Any]

LOCATION = {"location": True}
"""Metadata for a field that only says how to reach the inputs. The manifest leaves it out."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(metaclass=RecipeType):
    """One kind of preparation. A subclass is a frozen dataclass whose fields are its options.

    An option that a dataset does not record is taken to be at its default, so the default of a new
    option must be the old behaviour.

    The class needs no decorator. `scan` and `encoder` must not import torch, which would cost
    every worker seconds, and `collator` must import no decoder.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Goes up when the same inputs and options would give other samples."""
    numbered: ClassVar[bool] = False
    """Whether ids are row numbers that no scan has counted. Each row is a sample or a rejection."""
    needs_source: ClassVar[bool] = True
    """If not, its options can name the inputs, and the source is then the empty string."""
    reuses_plan: ClassVar[bool] = False
    """Whether encoders need only the scan's first input, so that a part can skip the rest of it."""
    incidental: ClassVar[tuple[str, ...]] = ()
    """Options and facts that may differ between datasets that are mixed into the same batches."""
    without_effect: ClassVar[tuple[str, ...]] = ()
    """Recorded options and libraries that shape no sample. Another value is the same job."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        option_fields(cls)  # This gives a class without a decorator its __init__.
        return super().__new__(cls)

    @property
    def blocks(self) -> bool:
        """Whether a record can hold several samples. Its arrays then join on their first axis."""
        return False

    @property
    def seconds_of_waiting(self) -> float:
        """How long an input may rightly wait for something else, beyond `--input-timeout`."""
        return 0.0

    @abstractmethod
    def scan(self, source: str, survey: Survey) -> Iterator[Input]:
        """List the inputs in a fixed order, without decoding them."""

    @abstractmethod
    def encoder(self, source: str, survey: Survey) -> Encoder:
        """Called once in each worker."""

    @abstractmethod
    def collator(self) -> Callable[..., Collator]:
        """The collator's class. It is given the recipe, the facts and the reader's options."""

    def previewer(self, facts: Facts) -> Previewer | None:
        """What `prep show` draws of a sample. Without one, it goes by shapes and types."""
        return None

    def libraries(self) -> dict[str, str]:
        """The versions of the libraries that shape the stored bytes."""
        return {}

    def content_of(self, item: Input) -> object:
        """JSON values by which an append tells whether an input has changed."""
        return [[stamp[:2] for stamp in item.files], item.payload]

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        """Warnings about a finished dataset, from the sums of its tallies."""
        return []

    def report(self, counts: Mapping[str, int]) -> list[str]:
        """The same for what is worth saying, but no cause for a warning."""
        return []

    @classmethod
    def restore(cls, options: Mapping[str, Any], facts: Facts) -> Self:
        """The recipe that made a dataset."""
        return cls(**options)

    def with_assets(self, assets: Mapping[str, bytes]) -> Self:
        """The restored recipe, told of its dataset's assets. Each is read when it is looked up."""
        return self

    def options(self) -> dict[str, Any]:
        """The options as the manifest records them."""
        recorded = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if not field.metadata.get("location")
        }
        return dict(json.loads(json.dumps(recorded)))

    def settle(self, option: str, value: Any) -> None:
        """Store an option in its one spelling, so that equal jobs look equal. For __post_init__."""
        object.__setattr__(self, option, value)


def options_like(recipe: Recipe, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe's options, equal to an earlier job's `recorded` ones if they mean the same.

    An option that the job lacks is left out while it is at its default.
    """
    own = recipe.options()
    own.update({name: recorded[name] for name in recipe.without_effect if name in recorded})
    if own.keys() <= recorded.keys():
        return own
    defaults, required = {}, set()
    for field in dataclasses.fields(recipe):
        if field.name in recorded or field.metadata.get("location") or not field.init:
            continue
        if field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        else:
            required.add(field.name)
    # A default is recorded as __post_init__ spells it. If that refuses it, it is not in use.
    with suppress(OptionError, ValueError):
        for name, default in dataclasses.replace(recipe, **defaults).options().items():
            if name not in recorded and name not in required and own.get(name) == default:
                own.pop(name, None)
    return own
