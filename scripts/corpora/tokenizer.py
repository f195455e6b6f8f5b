"""A small tokenizer like BERT's, so that the demo and the fuzzer download nothing."""

import json
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}


def write_tokenizer(folder: Path, texts: Iterable[str]) -> int:
    """Write a tokenizer of the words in `texts`, also with -s and -ing, and return its size."""
    splitter = pre_tokenizers.BertPreTokenizer()
    words = sorted({word for word, _ in splitter.pre_tokenize_str(" ".join(texts).lower())})
    # Ids 1 and 2 are the default markers of `prep triples`.
    pieces = ["[PAD]", "[unused0]", "[unused1]", *SPECIAL.values(), *words, "##s", "##ing"]
    ids = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"])
    )
    tokenizer.add_special_tokens(list(SPECIAL.values()))
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {f"{role}_token": token for role, token in SPECIAL.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))
    return len(ids)
