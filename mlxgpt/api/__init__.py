"""The functions that `import mlxgpt` offers."""
