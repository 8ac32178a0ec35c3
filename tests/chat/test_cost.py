from psycopg import Cursor


def test_the_statements_of_a_plain_reply_are_pinned(tenant, model, callback, monkeypatch):
    bot = tenant.new_bot(model, callback)
    tenant.say(bot, "first", id="1")
    tenant.work()

    statements, execute = [], Cursor.execute

    def counted(cursor, query, *args, **kwargs):
        if "SELECT lease_token FROM" not in query:  # Asked by the clock, for all replies at once.
            statements.extend(query.split(";"))
        return execute(cursor, query, *args, **kwargs)

    monkeypatch.setattr(Cursor, "execute", counted)
    tenant.say(bot, "second", id="2")
    tenant.work()
    transactions = sum("enter_workspace" in statement for statement in statements)
    assert callback.texts == ["Re: first", "Re: second"]
    assert len(statements) + 2 * transactions == 43  # With BEGIN and COMMIT.
