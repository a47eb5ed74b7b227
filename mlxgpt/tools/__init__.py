"""Questions about a machine or a model: check, bench, the dry run and inspection."""
