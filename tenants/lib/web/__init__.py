"""Helpers for serving HTTP: requests and responses, their queue, and their bodies' limits."""
