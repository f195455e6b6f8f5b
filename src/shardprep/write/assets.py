"""Storing a scan's assets once, and again if they are lost."""

from shardprep.errors import DatasetError
from shardprep.format.assets import StoredAssets, assets_checksum, pack_assets
from shardprep.format.layout import ASSETS
from shardprep.interface import Survey
from shardprep.storage import Folder


def ensure_assets(folder: Folder, checksum: str, survey: Survey) -> None:
    """`checksum` is the plan's. Parts may all do this at once, as they write the same bytes."""
    try:
        StoredAssets(folder, checksum).check()
    except DatasetError:
        if assets_checksum(survey.assets) == checksum:
            folder.write(ASSETS, pack_assets(survey.assets))
        else:
            survey.warnings.append(
                f"{folder.label(ASSETS)} is missing or damaged, and this run's would differ, as "
                "with another release of a tokenizer.\nCopy it again, or pass --overwrite."
            )
    survey.assets = {}  # The survey is sent to every worker.
