"""Each kind of training: its settings, its data, its loss and its scores."""
