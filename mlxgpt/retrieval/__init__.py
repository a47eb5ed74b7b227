"""Answers from a user's notes: passages, an index, a search and a prompt."""
