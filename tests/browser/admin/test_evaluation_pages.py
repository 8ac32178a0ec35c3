"""A real turn becomes a test case, which catches an unsaved change to its pipeline."""

from playwright.sync_api import expect

from tests.support.servers import streams


def test_a_saved_turn_catches_an_unsaved_change(visit, model):
    api, pipeline, session = visit.api, visit.pipeline, visit.session
    asked = api.send(session, "How long is the warranty?")
    api.wait_for_replies(session, 1)
    page = visit.new_page()
    page.goto(f"/admin/trace/{asked['message_id']}/")
    page.get_by_role("link", name="Save as a test case").click()
    page.fill("#id_name", "Warranty")
    page.get_by_role("button", name="Save", exact=True).click()
    page.fill("#id_contains", "warranty")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("link", name="Warranty", exact=True).click()
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_text("1 passed")).to_be_visible()

    model.script.append(streams("I do not know."))
    page.goto(f"/admin/pipelines/pipeline/{pipeline}/change/")
    page.fill("#id_system_prompt", "Know nothing.")
    with page.context.expect_page() as opened:
        page.get_by_role("button", name="Test these settings").click()
    expect(opened.value.get_by_text("Against the baseline: 1 worse.")).to_be_visible()
    expect(page.locator("#id_system_prompt")).to_have_value("Know nothing.")
    assert api.get(f"/pipelines/{pipeline}")["system_prompt"] == ""
