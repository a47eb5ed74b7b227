"""From tables to labelled texts, completions and sentence pairs, and to batches of those."""
