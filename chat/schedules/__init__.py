"""Schedules, which put a prompt into a chat's pipeline at a set time."""
