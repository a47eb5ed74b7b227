"""Forecasts of memory, disk and speed, and the recipe that `auto` chooses from them."""
