"""From files and folders to one `Dataset`, and its split. Nothing else opens a user's data."""
