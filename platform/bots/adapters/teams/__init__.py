"""The Microsoft Teams adapter."""

from bots.adapters.teams.adapter import TeamsAdapter

__all__ = ["TeamsAdapter"]
