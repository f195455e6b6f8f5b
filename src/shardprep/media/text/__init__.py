"""Text to ids: exactly those of the Hugging Face tokenizer, without repeating its work."""

from shardprep.media.text.encoder import TextEncoder
from shardprep.media.text.loading import load_same_tokenizer, load_tokenizer
from shardprep.media.text.ragged import gather_ragged
from shardprep.media.text.spec import TokenizerSpec

__all__ = ["TextEncoder", "TokenizerSpec", "gather_ragged", "load_same_tokenizer", "load_tokenizer"]
