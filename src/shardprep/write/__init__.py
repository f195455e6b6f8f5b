"""The writer: plan the inputs, build shards on workers, and finish the dataset."""
