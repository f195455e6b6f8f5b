"""The benchmark harness behind `make bench` and `make bench-peers`.

A benchmark is a function with `@benchmark` in `recipes`, `reader`, `clusters` or `sources`. It
writes a corpus (`jobs`), times trials on it (`timing`), and returns rows (`report`). `peers` races
other libraries, and `against` another revision of shardprep.
"""

import os

# They are set here so that every library, and every child process, starts with them.
os.environ.update(
    LITDATA_DISABLE_VERSION_CHECK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    # Idle threads spin, which would be charged to whatever is being timed.
    TOKENIZERS_PARALLELISM="false",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)
