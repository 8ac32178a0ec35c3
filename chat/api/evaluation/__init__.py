"""The REST endpoints for test sets and test runs."""
