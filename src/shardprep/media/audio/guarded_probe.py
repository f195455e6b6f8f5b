"""Probing through libsndfile, apart from the scan's own process."""

from shardprep.interface import Survey
from shardprep.isolation import Guarded
from shardprep.media.audio import sndfile
from shardprep.media.audio.samples import AudioInfo
from shardprep.media.audio.span import FileSpan, Span
from shardprep.sources.stamps import with_faults_explained
from shardprep.storage.urls import is_url, redact


class GuardedProbe(Guarded[AudioInfo]):
    def __init__(self, survey: Survey) -> None:
        super().__init__(_probe, survey)

    def native(self, span: Span, path: str | None) -> AudioInfo:
        """As `sndfile.probe`."""
        if path and not is_url(path):
            return self(path, path, None)
        return self(redact(path) if path else "audio", path, span.read(0, span.size))


def _probe(path: str | None, data: bytes | None) -> AudioInfo:
    def probe() -> AudioInfo:
        if data is not None:
            return sndfile.probe(Span.of(data), path)
        with FileSpan(str(path)) as span:
            return sndfile.probe(span, path)

    return with_faults_explained(redact(path or "the audio"), probe)
