"""The history of each pipeline: recording, comparing and restoring its revisions."""
