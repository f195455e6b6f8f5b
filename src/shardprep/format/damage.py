"""One wording for stored bytes that are not the ones written."""

from shardprep.errors import DamagedDataError

CURE = "Copy the file again, or delete it and rerun the prep command that made the dataset."


def damaged(place: str, fault: str) -> DamagedDataError:
    return DamagedDataError(f"{place} is damaged: {fault}.\n{CURE}")


def missing(place: str) -> DamagedDataError:
    return DamagedDataError(
        f"{place} is missing.\nCopy it again, or rerun the prep command that made the dataset."
    )
