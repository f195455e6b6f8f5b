"""What a manifest's row, or a WebDataset sample, says about its page."""

import json
from typing import Any

from shardprep.errors import BadInputError
from shardprep.recipes.docs.recipe import IMAGE_TOKEN, Docs


def payload_of(recipe: Docs, row: dict[str, Any]) -> dict[str, Any]:
    text = row.get("text", IMAGE_TOKEN)
    if not isinstance(text, str):
        raise BadInputError(f"its text must be a string, not {json.dumps(text):.60}")
    return {
        "text": text,
        "labels": row.get("labels", {}),
        "metadata": row.get("metadata", {}),
        "answer": _answer(recipe.answer, row) if recipe.answer else None,
    }


def answer_column(recipe: Docs, row: dict[str, Any]) -> str | None:
    return recipe.answer and (
        recipe.answer if recipe.answer in row else recipe.answer.split(".")[0]
    )


def _answer(name: str, row: dict[str, Any]) -> str:
    value: Any = row
    for key in [name] if name in row else name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        raise BadInputError(f"it has no {name}, which --answer names")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def row_of(sidecars: dict[str, Any]) -> dict[str, Any]:
    """The row that a manifest would have for these members."""
    row = {"text": sidecars.get("txt"), "metadata": sidecars.get("json")}
    if "cls" in sidecars:
        row["labels"] = {"label": sidecars["cls"]}
    return {column: value for column, value in row.items() if value is not None}
