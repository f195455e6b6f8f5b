"""`make bench`: each recipe against its targets, with one module per recipe."""
