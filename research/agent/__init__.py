"""Gives the agent runner the passages of its knowledge bases, and checks its citations."""
