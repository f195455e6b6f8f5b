"""The files of a tokenizer, in a folder or on the Hugging Face Hub."""

import json
import os
from pathlib import Path
from typing import Any

from shardprep.errors import SourceError

CURE = (
    "Pass a hub name such as google-bert/bert-base-uncased, a tokenizer.json, "
    "or a folder that holds one."
)


class TokenizerFiles:
    def __init__(self, name: str) -> None:
        self.name = name
        # Path's own methods raise for an unknown ~user and for a name that is too long.
        path = Path(os.path.expanduser(name))
        self._file = path if os.path.isfile(path) else None
        self._folder = path.parent if self._file else path if os.path.isdir(path) else None
        self.on_hub = self._folder is None
        looks_like_path = name.startswith((".", "/", "~")) or name.endswith((".json", ".txt"))
        if not name or (self.on_hub and (looks_like_path or name.count("/") > 1)):
            raise SourceError(f"Tokenizer {name}: no such file or folder. {CURE}")

    def find(self, filename: str) -> Path | None:
        if self._file and filename == "tokenizer.json":
            return self._file
        if self._file and self._file.name != "tokenizer.json":
            return None  # The settings beside it belong to another tokenizer.
        if self._folder is None:
            return self._download(filename)
        return self._folder / filename if (self._folder / filename).is_file() else None

    def settings(self, filename: str) -> dict[str, Any]:
        """The object in a JSON file; empty if there is no such file."""
        path = self.find(filename)
        try:
            found = json.loads(path.read_bytes()) if path else {}
            if not isinstance(found, dict):
                raise ValueError("it holds no JSON object")
        except (OSError, ValueError) as error:
            raise SourceError(
                f"Tokenizer {self.name}: cannot read {filename}: {error}. "
                "Save or download the tokenizer again."
            ) from error
        return found

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download  # Slow to import.

        try:
            return Path(hf_hub_download(self.name, filename))  # Offline, this reads the cache.
        except (errors.EntryNotFoundError, errors.LocalEntryNotFoundError):
            return None
        except Exception as error:  # The client's errors have no base of their own.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            raise SourceError(
                f"Tokenizer {self.name}: not a file or folder, and the hub did not supply it: "
                f"{cause}. Check the name, and for a private or gated model run `hf auth login`."
            ) from error
