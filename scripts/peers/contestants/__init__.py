"""One module for each way to store samples and read them back as shuffled batches."""

from scripts.peers.contestants.contestant import Peer
from scripts.peers.contestants.on_lhotse import Lhotse
from scripts.peers.contestants.on_litdata import LitData
from scripts.peers.contestants.on_streaming import Streaming
from scripts.peers.contestants.on_webdataset import WebDataset
from scripts.peers.workloads.workload import Workload


def peers_for(workload: Workload) -> list[Peer]:
    general = [WebDataset(workload), LitData(workload), Streaming(workload)]
    return [*general, Lhotse(workload)] if workload.recipe == "speech" else general
