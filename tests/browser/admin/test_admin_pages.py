"""Open every page that the admin site's sidebar and tabs link to, in a real browser."""

MARKUP = '<img src="/nowhere" onerror="throw 1">'
TABS = '#page-tabs a[href^="/admin/"]'
SIDEBAR, FIRST_ROW = '#nav-sidebar-apps a[href^="/admin/"]', "#result_list tbody:first-of-type th a"
IS_UNCOVERED = """(link) => {
    const { left, bottom } = link.getBoundingClientRect();
    return link.contains(document.elementFromPoint(left + 20, bottom - 5));
}"""


def test_every_page_opens_with_no_error_and_markup_stays_text(visit, callback):
    api, page = visit.api, visit.new_page()
    bot = api.new_bot(callback=callback, name=MARKUP)
    api.change(f"/bots/{bot['id']}", name=MARKUP)
    file = {"type": "file", "name": MARKUP.replace("/", ""), "base64": "aGk="}
    accepted = api.say(bot, segments=[{"type": "text", "text": MARKUP}, file], chat=MARKUP)
    api.wait_for_replies(accepted["session_id"], 1)
    api.add_document(api.create("/knowledge-bases", name=MARKUP)["id"], MARKUP, title=MARKUP)

    def open_page(url):
        assert page.goto(url).status == 200, url
        assert visit.logged_errors == [], url

    def links(selector):
        return page.eval_on_selector_all(selector, "links => links.map((link) => link.href)")

    open_page("/admin/")
    assert page.evaluate("Object.keys(Chart.instances).length") == 7
    assert page.viewport_size["height"] == 720
    assert page.eval_on_selector(SIDEBAR + ':has-text("Deployment")', IS_UNCOVERED)
    opened, listings = 0, links(SIDEBAR)[1:]
    for listing in listings:
        open_page(listing)
        listings += [tab for tab in links(TABS) if tab not in listings]
        # The change page uses the same form as the add page, so one of the two is enough.
        for url in (links(FIRST_ROW) or links('a[href$="/add/"]'))[:1]:
            open_page(url)
            opened += 1
    assert opened >= 15

    open_page(f"/admin/trace/{accepted['message_id']}/")
    assert MARKUP in page.inner_text("#content")
