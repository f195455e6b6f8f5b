"""One module for each recipe: its corpus, and the code that a user of a peer would write."""

from scripts.peers.workloads.docs import Docs
from scripts.peers.workloads.naflex import Naflex
from scripts.peers.workloads.patches import Patches
from scripts.peers.workloads.speech import Speech
from scripts.peers.workloads.triples import Triples

WORKLOADS = {each.recipe: each for each in (Naflex, Docs, Patches, Speech, Triples)}
