"""From the user's tables and folders to utterances, and from an utterance to its values."""

from shardprep.recipes.speech.sources.entries import content_of
from shardprep.recipes.speech.sources.loader import UtteranceLoader, Value
from shardprep.recipes.speech.sources.options import SourceOptions
from shardprep.recipes.speech.sources.scan import scan_utterances
from shardprep.recipes.speech.sources.turns import Turns

__all__ = ["SourceOptions", "Turns", "UtteranceLoader", "Value", "content_of", "scan_utterances"]
