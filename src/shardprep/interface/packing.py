"""Sending a recipe to another process."""

from shardprep.errors import JobError
from shardprep.interface.recipe import Recipe


def pack_for_workers(recipe: Recipe, holder: object) -> bytes:
    """Pickles what holds a recipe. One that no worker could import travels as code."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(holder))
    except Exception as error:
        raise JobError(
            f"the recipe {recipe.name} cannot be sent to workers: {error}.\n"
            "Open files and connections in its encoder, not in the recipe or a global."
        ) from error
