"""Buttons: the tool that offers them, and the presses that come back."""
