"""Text as token ids: exactly those of the Hugging Face tokenizer, without repeating its work.

`loading` turns a name into a `tokenizer.TokenizerSpec`, and `encoder` applies that to many texts.
"""
