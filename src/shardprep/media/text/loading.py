"""From a tokenizer's name to its spec."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from shardprep.errors import OptionError, SourceError
from shardprep.media.text.files import CURE, TokenizerFiles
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
_CONVERT = "Save it with transformers' save_pretrained(), which writes one, and pass that folder."


def load_tokenizer(name: str) -> TokenizerSpec:
    """Loads a hub name, a folder or a tokenizer.json, with padding, truncation and dropout off."""
    files = TokenizerFiles(name)
    try:
        return _load(files)
    except SourceError:
        raise
    except Exception as error:  # The library raises nothing more specific.
        raise SourceError(
            f"Tokenizer {name}: its files do not define a tokenizer: {error}. {CURE}"
        ) from error


def _load(files: TokenizerFiles) -> TokenizerSpec:
    if definition := files.find("tokenizer.json"):
        settings = read_settings(files)
        tokenizer = Tokenizer.from_file(str(definition))
    elif vocabulary := files.find("vocab.txt"):
        settings = _BERT_TOKENS | read_settings(files)
        _require_bert(files, settings)
        tokenizer = _bert(vocabulary, settings)
    elif files.on_hub and not files.find("config.json"):
        raise SourceError(
            f"Tokenizer {files.name}: not a file or folder, and found neither on the hub nor in "
            f"its local cache. Check the name and the connection. {CURE}"
        )
    else:
        raise SourceError(f"Tokenizer {files.name}: there is no tokenizer.json. {_CONVERT}")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None
    apply_settings(tokenizer, settings, configured=bool(files.find("tokenizer_config.json")))
    return describe(
        tokenizer, special_ids(tokenizer, settings), settings.get("padding_side") == "left"
    )


def _require_bert(files: TokenizerFiles, settings: Settings) -> None:
    model = {} if settings.get("tokenizer_class") else files.settings("config.json")
    kind = (settings | model).get("tokenizer_class") or model.get("model_type", "bert")
    if kind.removesuffix("Fast").removesuffix("Tokenizer").lower() not in _BERT_FAMILIES:
        raise SourceError(
            f"Tokenizer {files.name}: {kind} is not BERT, so it needs a tokenizer.json. {_CONVERT}"
        )


def _bert(vocabulary: Path, settings: Settings) -> Tokenizer:
    unk, sep, cls = (content(settings[f"{role}_token"]) for role in ("unk", "sep", "cls"))
    tokenizer = Tokenizer(models.WordPiece.from_file(str(vocabulary), unk_token=unk))
    ids = tokenizer.get_vocab()
    if missing := [token for token in (unk, sep, cls) if token not in ids]:
        raise ValueError(f"vocab.txt lacks {missing[0]}")
    tokenizer.normalizer = bert_normalizer(settings)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing((sep, ids[sep]), (cls, ids[cls]))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def load_same_tokenizer(name: str, fingerprint: str | None) -> TokenizerSpec:
    """`load_tokenizer`, but refusing any other than the one with `fingerprint`, if given."""
    cure = "Say where that one is with dataclasses.replace(dataset.recipe, tokenizer=...)."
    try:
        spec = load_tokenizer(name)
    except SourceError as error:
        if fingerprint is None:
            raise
        raise SourceError(
            f"{name}, the tokenizer that made this dataset, was not found.\n{cure}"
        ) from error
    if fingerprint not in (None, spec.fingerprint):
        raise OptionError(f"{name} is not the tokenizer that made this dataset.\n{cure}")
    return spec
