"""The models, in MLX array ops. Start at gpt.py.

Shapes: B batch, T new positions, S positions attended to, C width, H heads, D head width,
V vocabulary. A family, such as "gpt2", is a choice of `parts`: which norm, which positions, and so
on. families.py lists them.

`@faster_forms` names functions that compute the same as an equation, faster: `fused` on a GPU,
`cpu` on Linux, and `one_token` in sampling. Once you edit the equation, or anything that it uses,
your code runs and they do not.
"""
