"""shardprep's loader, as the README uses it."""

import shardprep
from scripts.peers.contestants.contestant import Contestant
from scripts.peers.names import OURS


class Shardprep(Contestant):
    name = OURS
    form = "`shuffle=True`, with checksums on. Its workers are threads."

    def loader(self, workers, **options):
        options |= self.workload.loader_options()
        size = self.workload.batch_size
        return shardprep.loader(self.folder, size, shuffle=True, num_workers=workers, **options)

    def order(self):
        numbers = {name: number for number, name in enumerate(shardprep.open(self.folder).ids())}
        return ([numbers[name] for name in ids] for ids, _ in self.loader(1, with_ids=True))
