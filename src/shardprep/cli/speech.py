"""`prep speech`."""

from typing import Annotated

from typer import Argument, Option

from shardprep.cli import options
from shardprep.cli.job import Job
from shardprep.recipes import Speech

Duration = Annotated[float | None, Option(metavar="SECONDS", help="Reject utterances beyond this.")]


def speech(
    folder: Annotated[
        str | None, Argument(help="A Kaldi data folder, or audio files with their transcripts.")
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="PATH,NAME,TYPE",
            help="A field, as in ESPnet; repeat it for more. Types: sound, kaldi_ark, npy, "
            "text_int, csv_int, text_float, csv_float, text, hdf5, rand_float, rand_int_L_H, rttm.",
        ),
    ] = None,
    resample: Annotated[int | None, Option(metavar="HZ", help="Convert all audio.")] = None,
    mono: Annotated[bool, Option("--mono", help="Mix channels down to one.")] = False,
    min_duration: Duration = None,
    max_duration: Duration = None,
    preprocess: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Your (id, dict) -> dict, run on each utterance."),
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME|DIR", help="A Hugging Face tokenizer for text fields.")
    ] = None,
    tokenize: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A field to tokenize.  [default: all text but speaker]"),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Of the random types.")] = Speech.seed,
    encoding: options.Encoding = None,
    max_line_length: options.MaxLineLength = str(Speech.max_line_length),
    max_audio_length: Annotated[
        float, Option(metavar="SECONDS", help="Reject longer audio without decoding it all.")
    ] = Speech.max_audio_length,
    max_array_values: Annotated[
        int, Option(metavar="N", help="Reject larger arrays without reading them.")
    ] = Speech.max_array_values,
    allow_commands: Annotated[
        bool, Option("--allow-commands", help="Run the shell commands in wav.scp.")
    ] = False,
    command_timeout: Annotated[
        float, Option(metavar="SECONDS", help="For each command.")
    ] = Speech.command_timeout,
    max_open_files: Annotated[
        int, Option(metavar="N", help="Arks or HDF5 files that a worker keeps open.")
    ] = Speech.max_open_files,
) -> Job:
    """Decode audio and features, from Kaldi folders or ESPnet's tables."""
    recipe = Speech(
        data=data or (),
        resample=resample,
        mono=mono,
        min_duration=min_duration,
        max_duration=max_duration,
        preprocess_function=preprocess,
        tokenizer=tokenizer,
        tokenize=tokenize or (),
        seed=seed,
        encoding=encoding,
        max_line_length=max_line_length,
        max_audio_length=max_audio_length,
        max_array_values=max_array_values,
        allow_commands=allow_commands,
        command_timeout=command_timeout,
        max_open_files=max_open_files,
    )
    return recipe, folder
