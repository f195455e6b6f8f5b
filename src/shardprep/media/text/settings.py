"""What transformers takes from tokenizer_config.json and its older companions."""

from typing import Any

from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from shardprep.media.text.files import TokenizerFiles

Settings = dict[str, Any]

# For these classes transformers takes the steps in tokenizer.json as they are.
_GENERIC_CLASSES = {"PreTrainedTokenizerFast", "TokenizersBackend"}
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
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


def apply_settings(tokenizer: Tokenizer, settings: Settings, *, configured: bool) -> None:
    """`configured` says that there is a tokenizer_config.json, whose omissions count too."""
    if configured and settings.get("tokenizer_class") not in _GENERIC_CLASSES:
        if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
            tokenizer.normalizer = bert_normalizer(settings)
        byte_level = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)
        if byte_level and settings.get("add_prefix_space") is not None:
            tokenizer.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
    _add_tokens(tokenizer, settings)
    tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))


def bert_normalizer(settings: Settings) -> normalizers.BertNormalizer:
    return normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )


def special_ids(tokenizer: Tokenizer, settings: Settings) -> dict[str, int | None]:
    added = {token.content: at for at, token in tokenizer.get_added_tokens_decoder().items()}
    ids = {}
    for role, usual in _USUAL_TOKENS.items():
        names = [content(settings[f"{role}_token"])] if f"{role}_token" in settings else usual
        ids[f"{role}_id"] = next((added[name] for name in names if name in added), None)
    return ids


def content(token: Any) -> Any:
    """A token is written as its text, or as an object with its text and flags."""
    return token["content"] if isinstance(token, dict) else token


def _add_tokens(tokenizer: Tokenizer, settings: Settings) -> None:
    special = [settings.get(f"{role}_token") for role in _ROLES]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special += extra.values() if isinstance(extra, dict) else extra
    special_names = {content(token) for token in special}

    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    listed = {int(at): token for at, token in settings.get("added_tokens_decoder", {}).items()}
    for name, at in settings.get("added_tokens", {}).items():
        if name not in present:
            listed[at] = {"content": name, "special": name in special_names}
    tokenizer.add_tokens([_added_token(listed[at]) for at in sorted(listed)])

    present |= {token["content"] for token in listed.values()}
    missing = [token for token in special if token and content(token) not in present]
    tokenizer.add_tokens([_added_token(token, special=True) for token in missing])


def _added_token(token: Any, **flags: bool) -> AddedToken:
    if isinstance(token, dict):
        flags = {flag: token[flag] for flag in _FLAGS if flag in token} | flags
    return AddedToken(content(token), **flags)
