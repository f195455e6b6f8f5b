"""Read one shuffled epoch and nothing else, so that a reader's memory can be watched."""

import sys
from collections import deque

import shardprep

if __name__ == "__main__":
    dataset, batch_size = sys.argv[1:]
    deque(shardprep.loader(dataset, batch_size=int(batch_size), shuffle=True), 0)
