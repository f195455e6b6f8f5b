"""What training does in every epoch without prepared shards, with one module per recipe."""
