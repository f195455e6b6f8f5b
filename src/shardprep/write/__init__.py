"""The writer: plan the inputs, build shards on workers, and finish the dataset.

Start at `job`, which decides what a run does. It locks the folder (`output`), fixes the job
(`plan`, or `existing` for an append), has its shards built (`build`, `engines`, `shard`), and
writes the manifest (`finish`).
"""
