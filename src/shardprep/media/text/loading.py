"""From a tokenizer's name to its spec."""

import re
from pathlib import Path

from shardprep.errors import OptionError, SourceError
from shardprep.media.text.definition import Definition, serialize
from shardprep.media.text.files import CURE, TokenizerFiles
from shardprep.media.text.library import LibraryError, read_definition
from shardprep.media.text.settings import (
    Settings,
    apply_settings,
    bert_normalizer,
    content,
    read_settings,
    special_ids,
)
from shardprep.media.text.spec import TokenizerSpec, describe

# Other families have a vocab.txt too, but cut text in their own ways.
_BERT_FAMILIES = {"bert", "convbert", "distilbert", "electra", "mobilebert", "squeezebert"}
_BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
}
_TRAILING_SPACE = re.compile(r"[^\S\x1c-\x1f]+$")  # Those four are spaces to Python alone.
_CONVERT = "Save it with transformers' save_pretrained(), which writes one, and pass that folder."


def load_tokenizer(name: str) -> TokenizerSpec:
    """Loads a hub name, a folder or a tokenizer.json, with padding, truncation and dropout off."""
    files = TokenizerFiles(name)
    try:
        return _load(files)
    except LibraryError as error:
        raise LibraryError(f"Tokenizer {name}: {error}") from error
    except SourceError:
        raise
    except Exception as error:  # JSON of the wrong shape fails in many ways.
        raise SourceError(
            f"Tokenizer {name}: its files do not define a tokenizer: {error}. {CURE}"
        ) from error


def _load(files: TokenizerFiles) -> TokenizerSpec:
    if path := files.find("tokenizer.json"):
        settings = read_settings(files)
        definition = read_definition(path.read_text("utf-8"))
    elif vocabulary := files.find("vocab.txt"):
        settings = _BERT_TOKENS | read_settings(files)
        _require_bert(files, settings)
        definition = read_definition(serialize(_bert(vocabulary, settings)))
    elif files.on_hub and not files.find("config.json"):
        raise SourceError(
            f"Tokenizer {files.name}: not a file or folder, and found neither on the hub nor in "
            f"its local cache. Check the name and the connection. {CURE}"
        )
    else:
        raise SourceError(f"Tokenizer {files.name}: there is no tokenizer.json. {_CONVERT}")
    definition |= {"padding": None, "truncation": None}
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    apply_settings(definition, settings, configured=bool(files.find("tokenizer_config.json")))
    spec = describe(
        definition,
        special_ids(definition, settings),
        splits_special_tokens=bool(settings.get("split_special_tokens")),
        pads_left=settings.get("padding_side") == "left",
    )
    spec.token_to_id("")  # What the library refuses must fail here, and not in a worker.
    return spec


def _require_bert(files: TokenizerFiles, settings: Settings) -> None:
    model = {} if settings.get("tokenizer_class") else files.settings("config.json")
    kind = (settings | model).get("tokenizer_class") or model.get("model_type", "bert")
    if kind.removesuffix("Fast").removesuffix("Tokenizer").lower() not in _BERT_FAMILIES:
        raise SourceError(
            f"Tokenizer {files.name}: {kind} is not BERT, so it needs a tokenizer.json. {_CONVERT}"
        )


def _bert(vocabulary: Path, settings: Settings) -> Definition:
    unk, sep, cls = (content(settings[f"{role}_token"]) for role in ("unk", "sep", "cls"))
    lines = vocabulary.read_bytes().decode().removesuffix("\n").split("\n")
    ids = {_TRAILING_SPACE.sub("", line): at for at, line in enumerate(lines)}
    if missing := [token for token in (unk, sep, cls) if token not in ids]:
        raise ValueError(f"vocab.txt lacks {missing[0]}")
    return {
        "version": "1.0",
        "normalizer": bert_normalizer(settings),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": [sep, ids[sep]],
            "cls": [cls, ids[cls]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unk,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def load_same_tokenizer(name: str, fingerprint: str | None) -> TokenizerSpec:
    """`load_tokenizer`, but refusing any other than the one with `fingerprint`, if given."""
    cure = "Say where that one is with dataclasses.replace(dataset.recipe, tokenizer=...)."
    try:
        spec = load_tokenizer(name)
    except SourceError as error:
        if fingerprint is None or isinstance(error, LibraryError):
            raise
        raise SourceError(
            f"{name}, the tokenizer that made this dataset, was not found.\n{cure}"
        ) from error
    if fingerprint not in (None, spec.fingerprint):
        raise OptionError(f"{name} is not the tokenizer that made this dataset.\n{cure}")
    return spec
