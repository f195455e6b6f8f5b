"""What the steps of one run have in common."""

from collections.abc import Generator
from dataclasses import dataclass

from shardprep.interface import Input, Recipe, Survey
from shardprep.write.planning import scan_inputs
from shardprep.write.progress import Progress
from shardprep.write.settings import Settings
from shardprep.write.site import Site


@dataclass
class Run:
    recipe: Recipe
    source: str
    settings: Settings
    progress: Progress
    site: Site
    survey: Survey
    shards_built: int = 0
    warnings_told: int = 0

    def scan(self) -> Generator[Input, None, None]:
        found = self.progress.scanned
        return scan_inputs(self.recipe, self.source, self.settings, self.survey, found)

    def tell_warnings(self, *more: str) -> None:
        self.survey.warnings += more
        for warning in self.survey.warnings[self.warnings_told :]:
            self.progress.warned(warning)
        self.warnings_told = len(self.survey.warnings)
