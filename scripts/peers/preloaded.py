"""What every contestant's process starts with, so that imports cost none of them time or memory."""

import gc

import scripts.peers.preparing
import scripts.peers.reading
import scripts.peers.training
import scripts.peers.workloads  # noqa: F401

# Otherwise each contestant's collections would walk the objects of all the others' libraries.
gc.freeze()
