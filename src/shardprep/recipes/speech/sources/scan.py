"""Listing the sources, and then their utterances."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from shardprep.errors import StorageError
from shardprep.interface import Input, Survey
from shardprep.media.audio.guarded_probe import GuardedProbe
from shardprep.recipes.speech.sources.commands import Commands
from shardprep.recipes.speech.sources.entries import Sources
from shardprep.recipes.speech.sources.fields import AUDIO_TYPES
from shardprep.recipes.speech.sources.joining import Join, refuse_without_audio
from shardprep.recipes.speech.sources.listings import list_sources
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.probing import Probe
from shardprep.recipes.speech.sources.rates import Rates
from shardprep.sources.tables.join import Database
from shardprep.storage.prefetch import Prefetcher
from shardprep.storage.urls import hide_secrets, hiding_secrets


def scan_utterances(folder: str | None, options: SourceOptions, survey: Survey) -> Iterator[Input]:
    """An input for each id of the first source, in its order.

    Every table is checked before the first is yielded; sample rates are checked as files are met.
    """
    given = [folder, *(path for path, _, _ in options.data)]
    try:
        with (
            hiding_secrets(*given),
            closing(Database()) as database,
            GuardedProbe(survey) as probe,
            closing(Prefetcher[Probe]()) as prefetcher,
        ):
            listings = list_sources(folder, options, database, survey)
            survey.warnings[:] = [hide_secrets(warning, given) for warning in survey.warnings]
            fields = tuple(listing.field for listing in listings)
            if not any(field.type in AUDIO_TYPES for field in fields):
                refuse_without_audio(listings, options)
            commands = Commands(survey.scratch, options.command_timeout, options.limits)
            remote = tuple(listing.field.name for listing in listings if listing.has_urls())
            sources = Sources(fields, Rates(options.resample), commands, remote)
            survey.facts["sources"] = [[field.name, field.type] for field in fields]
            survey.facts["sample_rates"] = sources.rates.by_field
            survey.for_workers = sources
            join = Join(listings, sources, options, database, prefetcher, probe.native)
            rows = iter(listings[0].utterances)
            if sources.remote:
                rows = prefetcher.ahead_of(rows, join.fetches_for)
            yield from map(join.input_for, rows)
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"The tables cannot be joined in the temporary folder: {error}.\n"
            "Make room there, or point TMPDIR at another folder."
        ) from error
