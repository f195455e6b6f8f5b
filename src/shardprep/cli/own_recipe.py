"""`shardprep.command`: the command line of `prep`, for a user's own recipe in their own script."""

import dataclasses
import inspect
import json
import sys
import types
import typing
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NoReturn

import typer

from shardprep.api.own_recipes import check_class
from shardprep.api.recipes import make_recipe
from shardprep.cli.job import Job, recipe_command
from shardprep.cli.messages import exit_with, say
from shardprep.errors import OptionError, ShardprepError
from shardprep.interface import Recipe
from shardprep.interface.definition import option_fields
from shardprep.interface.options import flag

_Source = Annotated[str, typer.Argument(help="The folder or URL of the inputs.")]


def command(recipe: type[Recipe], arguments: Sequence[str] | None = None) -> NoReturn:
    """Prepare with `recipe` as the command line says, and exit.

    It takes a source, the options that every `prep` command has, and a flag for each of the
    recipe's. `arguments` are by default the program's own.
    """
    try:
        _application(recipe)(args=arguments)
    except ShardprepError as error:
        for note in getattr(error, "__notes__", ()):  # The traceback of the user's own code.
            for line in note.splitlines():
                say(line)
        exit_with(error)
    sys.exit(0)


def _application(recipe: type[Recipe]) -> typer.Typer:
    if not (isinstance(recipe, type) and issubclass(recipe, Recipe)):
        raise OptionError(f"shardprep.command takes a recipe's class, not {recipe!r}.")
    check_class(recipe)
    fields = [field for field in option_fields(recipe) if field.init]
    flag_types = {field.name: _flag_type(recipe, field) for field in fields}

    def describe(source: str, **given: Any) -> Job:
        options = {
            name: value if flag_types[name] else _from_json(name, value)
            for name, value in given.items()
            if value is not None
        }
        return make_recipe(recipe, options), source

    source = inspect.Parameter("source", inspect.Parameter.KEYWORD_ONLY, annotation=_Source)
    flags = [_parameter(field, flag_types[field.name]) for field in fields]
    vars(describe)["__signature__"] = inspect.Signature([source, *flags])
    written = recipe.__doc__ and not recipe.__doc__.startswith(f"{recipe.__name__}(")
    describe.__doc__ = recipe.__doc__ if written else None  # A dataclass makes one up.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app.command(no_args_is_help=True, context_settings=settings)(recipe_command(describe))
    # A bool `cache` also takes --no-cache, and only one owner of a flag would get its value.
    taken = {"--help"}
    for parameter in typer.main.get_command(app).params:
        spellings = {*parameter.opts, *parameter.secondary_opts}
        if clashes := taken & spellings:
            raise OptionError(
                f"{recipe.__name__} has an option whose flag {min(clashes)} is also another's.\n"
                "Give the option another name."
            )
        taken |= spellings
    return app


def _flag_type(recipe: type[Recipe], field: dataclasses.Field[Any]) -> Any:
    """None for an option that is given as JSON."""
    hint: Any = field.type
    if isinstance(hint, str):
        # One at a time, as another field's type may be known only to a type checker.
        holder = type("Field", (), {"__annotations__": {"hint": hint}})
        holder.__module__, hint = recipe.__module__, type(field.default)
        with suppress(NameError):
            hint = typing.get_type_hints(holder)["hint"]
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        choices = [each for each in typing.get_args(hint) if each is not types.NoneType]
        hint = choices[0] if len(choices) == 1 else str if str in choices else None
    return hint if hint in (bool, int, float, str) or typing.get_origin(hint) is Literal else None


def _parameter(field: dataclasses.Field[Any], flag_type: Any) -> inspect.Parameter:
    """A flag that is left out is None, and the class then gives the default."""
    required = field.default is field.default_factory is dataclasses.MISSING
    text = field.metadata.get("help", "")
    if field.default not in (dataclasses.MISSING, None):
        shown = field.default if flag_type else json.dumps(field.default, default=str)
        text += f"  [default: {shown}]"
    option = typer.Option(help=text.strip(), metavar=None if flag_type else "JSON")
    annotation = Annotated[(flag_type or str) | None, option]  # type: ignore[valid-type]
    default = inspect.Parameter.empty if required else None
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _from_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise OptionError(f"{flag(name)} must be JSON, such as '[1, 2]', not {text!r}.") from None
