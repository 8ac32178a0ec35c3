"""The admin pages for workspaces, cells, members, keys and the audit log."""

from tenants.admin import audit, keys, members, openid, workspaces  # noqa: F401 - registers the pages
