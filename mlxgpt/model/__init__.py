"""The models, in MLX array ops. Start at gpt.py.

Shapes: B batch, T new positions, S positions attended to, C width, H heads, D head width,
V vocabulary. A family, such as "gpt2", is a choice of `parts`: which norm, which positions, and so
on. families.py lists them.

An equation under `@faster_forms` does not run by default: a GPU runs its `fused` form, Linux its
`cpu` form, and decoding a single token its `one_token` form. So an edit to it has no effect until
you give the command `--as-written`, or use `with mlxgpt.as_written():` in Python.
"""
