"""One wording for stored bytes that are not the ones written."""

from shardprep.errors import DamagedDataError

CURE = "Copy the file again, or delete it and rerun the prep command that made the dataset."


def damaged(place: str, fault: str) -> DamagedDataError:
    return DamagedDataError(f"{place} is damaged: {fault}.\n{CURE}")


def inconsistent(place: str, sample_id: str, fault: object) -> DamagedDataError:
    return DamagedDataError(
        f"{place} is damaged: what it holds at or near sample {sample_id!r} does not fit together "
        f"({fault}).\nIts checksums hold, so it was written that way. Prepare the dataset again."
    )


def missing(place: str) -> DamagedDataError:
    return DamagedDataError(
        f"{place} is missing.\nCopy it again, or rerun the prep command that made the dataset."
    )
