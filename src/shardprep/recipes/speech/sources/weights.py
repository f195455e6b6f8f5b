"""About how many bytes a value will take in a shard."""

from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.probing import Probe
from shardprep.recipes.speech.sources.segments import Excerpt

RECORD_OVERHEAD = 1024
FIELD_OVERHEAD = 512


def stored_size(probe: Probe, excerpt: Excerpt | None, options: SourceOptions) -> int:
    if not probe.rate:
        return probe.size
    frames = probe.frames or max(probe.size // 2, 1)
    sample_bytes = probe.size / frames / probe.channels
    seconds = frames / probe.rate
    channels = probe.channels
    if excerpt:
        end = seconds if excerpt.end == -1 else excerpt.end
        exact = probe.frames and not probe.guessed
        seconds = max((min(end, seconds) if exact else end) - excerpt.start, 0)
        channels = channels if excerpt.channel is None else 1
    rate = options.resample or probe.rate
    if rate != probe.rate or (options.mono and channels > 1):
        sample_bytes = 4  # Computed samples no longer fit an int16.
    return round(seconds * rate * sample_bytes * (1 if options.mono else channels))
