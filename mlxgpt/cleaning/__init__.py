"""What `mlxgpt data` does with a dataset: describe it, and filter it."""
