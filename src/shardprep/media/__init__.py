"""Reading what users bring: folders, tables and images."""
