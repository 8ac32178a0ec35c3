from tenants.admin import audit, keys, people, workspaces  # noqa: F401 - they register their pages
