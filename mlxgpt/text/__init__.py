"""From files and folders to documents."""
