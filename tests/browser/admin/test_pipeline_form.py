"""The pipeline form shows what will happen, and loses no setting."""

from playwright.sync_api import expect


def open_form(visit, **settings):
    visit.api.change(f"/pipelines/{visit.pipeline}", **settings)
    page = visit.new_page()
    page.goto(f"/admin/pipelines/pipeline/{visit.pipeline}/change/")
    return page


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).press("Enter")


def stored(visit, name):
    return visit.api.get(f"/pipelines/{visit.pipeline}")[name]


def test_stages_are_shown_and_moved_in_their_real_order(visit):
    page = open_form(visit, stages=[{"name": "commands"}])
    order = page.get_by_role("list", name="The order of the stages").get_by_role("listitem")
    warning = page.get_by_text("A blocked sender can still use commands")
    page.check("#id_stage_access")
    expect(order).to_contain_text(["Allow and block lists", "Commands"])
    expect(warning).to_be_hidden()
    page.get_by_role("button", name="Move down: Allow and block lists").press("Enter")
    expect(warning).to_be_visible()
    save(page)
    expect(warning).to_be_visible()
    assert [stage["name"] for stage in stored(visit, "stages")] == ["commands", "access"]


def test_testing_the_connection_saves_a_new_order_first(visit):
    page = open_form(visit, stages=[{"name": "ignore"}, {"name": "commands"}])
    page.get_by_role("button", name="Move up: Commands").press("Enter")
    page.get_by_role("button", name="Test the connection").click()
    expect(page.get_by_text("“Test” is saved")).to_be_visible()
    assert [stage["name"] for stage in stored(visit, "stages")] == ["commands", "ignore"]


def test_a_stale_tab_adds_a_stage_to_the_newer_order(visit):
    page = open_form(visit, stages=[{"name": "ignore"}, {"name": "commands"}])
    newer = [{"name": "commands"}, {"name": "ignore"}]
    visit.api.change(f"/pipelines/{visit.pipeline}", stages=newer)
    page.check("#id_stage_access")
    save(page)
    assert [stage["name"] for stage in stored(visit, "stages")] == ["access", "commands", "ignore"]


def test_a_word_list_survives_switching_its_stage_off(visit):
    page = open_form(visit, stages=[{"name": "input_filter", "words": ["darn"]}])
    page.uncheck("#id_stage_input_filter")
    save(page)
    assert stored(visit, "stages") == []
    page.get_by_text("Stages: triggers, filters and limits").click()
    page.check("#id_stage_input_filter")
    expect(page.locator("#id_stage_input_filter__words")).to_have_value("darn")


def test_an_unused_provider_stays_visible_until_it_is_cleared(visit):
    provider = stored(visit, "provider")
    page = open_form(visit, fallbacks=[{"provider": provider, "model": "spare"}])
    notes = page.get_by_text("The chosen runner does not use this").locator("visible=true")
    expect(notes).to_have_count(0)
    page.select_option("#id_runner", "echo")
    expect(notes).to_have_count(2)
    expect(page.locator("#id_model")).to_be_hidden()
    page.select_option("#id_provider", "")
    page.locator("label:has(#id_fallbacks-0-DELETE)").click()
    save(page)
    expect(page.locator("#id_provider")).to_be_hidden()
    visit.api.expect(204, "DELETE", f"/providers/{provider}")


def test_changing_a_bots_adapter_warns_that_its_settings_go(visit):
    bot = visit.api.create("/bots", name=visit.pipeline, adapter="http", pipeline=visit.pipeline)
    page = visit.new_page()
    page.goto(f"/admin/bots/bot/{bot['id']}/change/")
    warning = page.get_by_text("settings and secrets of the previous adapter are deleted")
    expect(warning).to_be_hidden()
    page.select_option("#id_adapter", "telegram")
    expect(warning).to_be_visible()


def test_a_tool_that_needs_approval_but_is_not_allowed_is_refused(visit):
    page = open_form(visit, tools=["read_file"])
    page.check("[name=tools_needing_approval][value=write_file]")
    save(page)
    expect(
        page.get_by_text("“write_file” needs approval, but it is not an allowed")
    ).to_be_visible()
    assert stored(visit, "tools_needing_approval") == []
