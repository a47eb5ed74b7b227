"""OpenAI's HTTP API for one model. Start at app.py."""
