"""shardprep beside webdataset, LitData, MosaicML Streaming and Lhotse. It needs Linux."""

import os

# Here, so that they are set before any library is imported, and in every child.
os.environ.update(
    LITDATA_DISABLE_VERSION_CHECK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    # Idle threads spin, which would be charged to the contestants.
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)
