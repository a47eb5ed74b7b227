"""The one driver for every kind of training. Start at driver.py."""
