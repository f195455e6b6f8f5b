"""Options that several recipes take."""

from typing import Annotated

from typer import Option

from shardprep.media.resize_mode import ResizeMode

Resize = Annotated[
    ResizeMode,
    Option(
        help="exact is Pillow's resize; fast is within 2 levels of it; draft also decodes large "
        "JPEGs at reduced scale."
    ),
]
Mean = Annotated[str, Option(metavar="R,G,B", help="Subtracted when reading; one number or three.")]
Std = Annotated[str, Option(metavar="R,G,B", help="Divided by when reading; one number or three.")]
ExifRotate = Annotated[bool, Option(help="Turn images upright by their EXIF orientation.")]
Background = Annotated[
    str,
    Option(
        metavar="COLOR",
        help="Shows through transparency: white, black, #rrggbb, or none to discard alpha.",
    ),
]
Scale16Bit = Annotated[bool, Option(help="Scale 16-bit grey to 256 levels, rather than clip it.")]
MaxPixels = Annotated[int, Option(metavar="N", help="Reject larger images without decoding them.")]
MaxMemberSize = Annotated[
    str, Option(metavar="SIZE", help="Reject larger members of an archive without reading them.")
]
MaxLineLength = Annotated[
    str, Option(metavar="SIZE", help="Reject longer lines and rows without holding them.")
]
MaxJsonDepth = Annotated[int, Option(metavar="N", help="Reject JSON that is nested deeper.")]
DataRoot = Annotated[
    str | None,
    Option(
        metavar="DIR|ARCHIVE",
        help="Where a manifest's paths start.  [default: the manifest's folder]",
    ),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text files, such as cp1252.  [default: UTF-8]")
]
Tokenizer = Annotated[str, Option(metavar="NAME|DIR", help="A Hugging Face tokenizer.")]
