"""A bad prompt is found in the history and undone."""

from playwright.sync_api import expect


def test_a_revision_is_compared_and_restored(visit):
    path = f"/pipelines/{visit.pipeline}"
    good = visit.api.change(path, system_prompt="You help customers.\nBe kind and brief.")
    prompt = "You help customers.\nBe rude and brief.\nNever apologize."
    visit.api.change(path, system_prompt=prompt, temperature=1.5, stages=[{"name": "rate_limit"}])
    page = visit.new_page()
    page.goto(f"/admin/pipelines/pipeline/{visit.pipeline}/change/")
    page.get_by_role("link", name="Revisions").click()
    expect(page.locator("ins").get_by_text("rude")).to_be_visible()
    page.get_by_role("button", name=f"Restore {good['revision']}").click()
    expect(page.get_by_text("is restored")).to_be_visible()
    assert visit.api.get(path)["system_prompt"] == good["system_prompt"]
