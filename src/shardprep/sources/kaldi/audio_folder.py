"""A folder of audio files, with their transcripts beside them."""

import itertools
import os
from collections.abc import Callable
from functools import partial

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.sources.files import FileSource
from shardprep.sources.folders import walk
from shardprep.sources.kaldi.model import FieldSource, as_root, read_table
from shardprep.sources.model import SourceOptions
from shardprep.sources.sidecars import TABLE_NAME, may_hold_text, pair_sidecars
from shardprep.sources.tables.join import Database, KeyedRow, Table
from shardprep.sources.tables.text import read_lines
from shardprep.storage.prefetch import Fetch, Prefetcher
from shardprep.storage.urls import hide_secrets, is_url, join_path

TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".normalized.txt")
_CHAPTER_SUFFIX = ".trans.txt"  # LibriSpeech has one such table for each folder.
_FILES_GLANCED_AT = 2000


def list_audio_folder(
    folder: str,
    is_audio_file: Callable[[str], bool],
    options: SourceOptions,
    database: Database,
    survey: Survey,
    *,
    has_data: bool,
) -> list[tuple[FieldSource, Table]]:
    """List `speech`; then `text` if a file has a transcript, and `speaker` if one has a chapter.

    Unless `--data` adds fields, a warning names a file that may hold texts and is not read.
    """
    audio, notes, chapters, lines, speech, text, speaker = (
        Table(database, folder) for _ in range(7)
    )
    table: str | None = None
    words: str | None = None  # The first file that may hold transcripts.
    for path in walk(folder, survey):
        full = join_path(folder, path)
        if not table and may_hold_text(path):
            table, words = path if TABLE_NAME.search(path) else None, words or path
        if path.endswith(_CHAPTER_SUFFIX):
            parent = os.path.dirname(path)
            if not chapters.get(parent):
                chapters.add(KeyedRow(parent, 0, ""))
            lines.path = full
            for row in read_table(full, options):
                problem = row.problem and f"{path} line {row.line}: {row.problem}"
                lines.add(KeyedRow(os.path.join(parent, row.id), row.line, row.value, problem))
        elif path.lower().endswith(TRANSCRIPT_SUFFIXES):
            stem, suffix = os.path.splitext(path)
            if not notes.get(stem + suffix.lower()):
                notes.add(KeyedRow(stem + suffix.lower(), 0, path))
        elif is_audio_file(path) or not (is_url(full) or os.path.exists(full)):
            audio.add(KeyedRow(path, 0, path))
        else:
            survey.passed_over += 1
    if not audio:
        raise SourceError(
            f"{folder} holds no wav.scp, no feats.scp and no audio files.\n"
            "Give a Kaldi data folder or a folder of audio files, or list tables with --data."
        )

    def transcript_of(file: KeyedRow) -> list[Fetch[KeyedRow]]:
        stem = os.path.splitext(file.id)[0]
        note = next(filter(None, (notes.get(stem + s) for s in TRANSCRIPT_SUFFIXES)), None)
        return (
            [Fetch(file.id, 0, partial(_transcript, folder, note.value, options))] if note else []
        )

    used_notes = used_lines = 0
    prefetcher = Prefetcher[KeyedRow]()
    for file in prefetcher.ahead_of(iter(audio), transcript_of) if is_url(folder) else audio:
        stem = os.path.splitext(file.id)[0]
        key = file.id
        if chapters and chapters.get(os.path.dirname(stem)):
            key = os.path.basename(stem)
            _refuse_repeat(folder, speech.get(key), file.id)
            speaker.add(KeyedRow(key, 0, key.split("-")[0]))
        speech.add(KeyedRow(key, 0, file.id))
        if lines and (line := lines.get(stem)):
            text.add(KeyedRow(key, 0, line.value, line.problem))
            used_lines += 1
        elif found_note := transcript_of(file):
            text.add(prefetcher.result(file.id, found_note[0].run)._replace(id=key))
            used_notes += 1
    survey.passed_over += max(len(notes) - used_notes, 0)
    if (unused := len(lines) - used_lines) > 0:
        survey.warnings.append(
            f"{unused:,} of the ids in the *{_CHAPTER_SUFFIX} files of {folder} have no audio "
            "file, and are left out."
        )
    if not has_data and (unread := table or (not text and words)):
        survey.warnings.append(
            f"{folder} has files such as {unread} that are not read"
            f"{'' if text else ', so the dataset has no text'}.\n"
            "To use a table that names the audio files, give it as the source. For lines of a "
            "file's path and its text, add --data FILE,text,text."
        )

    roots = (as_root(folder),)
    found = [("speech", "sound", speech), ("text", "text", text), ("speaker", "text", speaker)]
    return [
        (FieldSource(name, kind, folder, roots, "folder"), table)
        for name, kind, table in found
        if table
    ]


def has_json_sidecars(source: FileSource, survey: Survey) -> bool:
    """Return whether the first audio files have `.json` beside them, which only rows can keep.

    Transcripts of a kind that only this module reads count for more.
    """
    listed = list(itertools.islice(source.listed(Survey(output=survey.output)), _FILES_GLANCED_AT))
    if any(
        path.lower().endswith((*TRANSCRIPT_SUFFIXES[1:], _CHAPTER_SUFFIX)) for path, _ in listed
    ):
        return False
    return any("json" in each.sidecars for each in pair_sidecars(listed, source.schema.files))


def _refuse_repeat(folder: str, earlier: KeyedRow | None, path: str) -> None:
    if earlier:
        raise SourceError(
            f"{folder}: {earlier.value} and {path} both have the id {earlier.id!r}.\n"
            "Move one of them out of the folder."
        )


def _transcript(folder: str, path: str, options: SourceOptions) -> KeyedRow:
    full = join_path(folder, path)
    try:
        lines = list(read_lines(full, options.encoding, options.limits))
    except SourceError as error:
        # It is one utterance's file, so the others go on.
        return KeyedRow(
            path, 0, "", str(error).replace(hide_secrets(full, [full]), path).replace("\n", " ")
        )
    problems = (f"{path} line {line.number}: {line.problem}" for line in lines if line.problem)
    return KeyedRow(path, 0, " ".join(line.text.strip() for line in lines), next(problems, None))
