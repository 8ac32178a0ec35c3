"""Tokenizing and scoring text, for knowledge bases and for the search of messages."""
