"""The layouts in which corpora are published. Each is a small adapter over the sources."""
