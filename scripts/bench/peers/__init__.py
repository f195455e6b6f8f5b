"""shardprep beside webdataset, LitData, MosaicML Streaming and Lhotse. It needs Linux."""
