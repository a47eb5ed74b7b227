"""From a model to text. Start at sampler.py."""
