"""The settings of django-unfold, the admin site's theme."""

FORMAT_MODULE_PATH = "config.formats"

UNFOLD = {
    "SITE_TITLE": "Manyroom",
    "SITE_HEADER": "Manyroom",
    "SITE_SUBHEADER": "tenants.admin_base.current_workspace.workspace_label",
    "SITE_SYMBOL": "forum",
    "SITE_URL": None,
    "SITE_DROPDOWN": "tenants.admin_base.current_workspace.workspace_switcher",
    "ENVIRONMENT": "tenants.admin_base.current_workspace.workspace_badge",
    "STYLES": ["/static/manyroom/admin.css"],
    "SCRIPTS": [
        "/static/manyroom/form-limits.js",
        "/static/manyroom/forms.js",
        "/static/manyroom/time-zone.js",
    ],
    "ACCOUNT": {"navigation": "tenants.admin.preferences.account_links"},
    "SHOW_HISTORY": False,
    "SIDEBAR": {"navigation": "config.views.navigation.navigation"},
}
