"""What the results call the contestants that are not peers."""

OURS, COPY, DECODING = "shardprep", "plain copy", "decoding alone"
ONLINE, PREPARED = "online", "prepared"
