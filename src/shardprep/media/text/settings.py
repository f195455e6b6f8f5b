"""What transformers takes from tokenizer_config.json and its older companions."""

from typing import Any

from shardprep.media.text.definition import Definition, Step, add_tokens
from shardprep.media.text.files import TokenizerFiles

Settings = dict[str, Any]

# For these classes transformers takes the steps in tokenizer.json as they are.
_GENERIC_CLASSES = {"PreTrainedTokenizerFast", "TokenizersBackend"}
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
# Older tokenizers name no special tokens, and leave them to the defaults of their class.
_USUAL_TOKENS = {
    "pad": ("[PAD]", "<pad>"),
    "mask": ("[MASK]", "<mask>"),
    "eos": ("</s>", "<|endoftext|>"),
    "unk": ("[UNK]", "<unk>", "<|endoftext|>"),
}


def read_settings(files: TokenizerFiles) -> Settings:
    settings = files.settings("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= files.settings("special_tokens_map.json")
        settings["added_tokens"] = files.settings("added_tokens.json")
    return settings


def apply_settings(definition: Definition, settings: Settings, *, configured: bool) -> None:
    """`configured` says that there is a tokenizer_config.json, whose omissions count too."""
    if configured and settings.get("tokenizer_class") not in _GENERIC_CLASSES:
        if (definition["normalizer"] or {}).get("type") == "BertNormalizer":
            definition["normalizer"] = bert_normalizer(settings)
        byte_level = (definition["pre_tokenizer"] or {}).get("type") == "ByteLevel"
        if byte_level and settings.get("add_prefix_space") is not None:
            definition["pre_tokenizer"]["add_prefix_space"] = settings["add_prefix_space"]
    _add_tokens(definition, settings)


def bert_normalizer(settings: Settings) -> Step:
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
        "strip_accents": settings.get("strip_accents"),
        "lowercase": settings.get("do_lower_case", True),
    }


def special_ids(definition: Definition, settings: Settings) -> dict[str, int | None]:
    added = {token["content"]: token["id"] for token in definition["added_tokens"]}
    ids = {}
    for role, usual in _USUAL_TOKENS.items():
        names = [content(settings[f"{role}_token"])] if f"{role}_token" in settings else usual
        ids[f"{role}_id"] = next((added[name] for name in names if name in added), None)
    return ids


def content(token: Any) -> Any:
    """A token is written as its text, or as an object with its text and flags."""
    return token["content"] if isinstance(token, dict) else token


def _add_tokens(definition: Definition, settings: Settings) -> None:
    special = [settings.get(f"{role}_token") for role in _ROLES]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special += extra.values() if isinstance(extra, dict) else extra
    special_names = {content(token) for token in special}

    present = {token["content"] for token in definition["added_tokens"]}
    listed = {int(at): token for at, token in settings.get("added_tokens_decoder", {}).items()}
    for name, at in settings.get("added_tokens", {}).items():
        if name not in present:
            listed[at] = {"content": name, "special": name in special_names}
    add_tokens(definition, [_added_token(listed[at]) for at in sorted(listed)])

    present |= {token["content"] for token in listed.values()}
    missing = [token for token in special if token and content(token) not in present]
    add_tokens(definition, [_added_token(token, special=True) for token in missing])


def _added_token(token: Any, **flags: bool) -> Step:
    return (token if isinstance(token, dict) else {"content": token}) | flags
