"""The REST endpoints of the support desk."""
