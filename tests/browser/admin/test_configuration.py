"""A configuration file is previewed and applied in the admin site."""

from playwright.sync_api import expect


def test_a_preview_keeps_the_secret_for_the_apply(visit, model):
    page = visit.new_page()
    page.goto("/admin/configuration/")
    text = f"providers:\n  Pasted:\n    base_url: {model.url}\n    api_key: ${{env:KEY}}"
    page.fill("#id_text", text)
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("The secret KEY is not set")).to_be_visible()
    page.fill("#id_secrets", f"KEY={model.key}")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("+ api_key: (new secret)")).to_be_visible()
    page.get_by_role("button", name="Apply", exact=True).click()
    expect(page.get_by_text("1 created.")).to_be_visible()
    (provider,) = (each for each in visit.api.all("/providers") if each["name"] == "Pasted")
    assert provider["has_api_key"]
