"""Talking to an API server. Knows no policy."""
