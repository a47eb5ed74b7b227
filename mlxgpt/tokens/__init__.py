"""From documents to token ids, and from ids to batches of windows."""
