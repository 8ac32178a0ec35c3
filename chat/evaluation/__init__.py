"""Test sets: questions with checks, which a pipeline answers before customers see a change."""
