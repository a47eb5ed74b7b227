"""The mathematics of training, with no files or printing. Start at step.py."""
