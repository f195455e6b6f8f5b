"""`make demo`: from raw files to a falling loss, with one module per recipe."""
