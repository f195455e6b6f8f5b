"""What it takes to read files at URLs as if they were on a disk."""
