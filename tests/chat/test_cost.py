import re
from contextlib import contextmanager

import pytest
from django.conf import settings
from django.db import connection
from psycopg import ClientCursor, Cursor

from config.runtime.postgres import connect_as_superuser
from tests.support.long_sessions import lengthen


@contextmanager
def recorded_statements():
    statements, execute = [], Cursor.execute

    def record(cursor, query, params=None, **options):
        # These two go by the clock, each for all replies at once.
        if not re.search(r"claim \(id, token\)|SKIP LOCKED", query):
            statements.append(ClientCursor(cursor.connection).mogrify(query, params))
        return execute(cursor, query, params, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cursor, "execute", record)
        yield statements


def pages_read_by(tenant, statements):
    """What the SELECTs among them cost the runtime role. Unlike time, pages do not vary."""
    with tenant.unit(), connection.cursor() as cursor:
        total = 0
        for statement in statements:
            if statement.startswith('SELECT "chat_'):
                cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}")
                plan = cursor.fetchone()[0][0]["Plan"]
                total += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
        return total


def test_the_statements_of_a_plain_reply_are_pinned(tenant, model, callback):
    bot = tenant.new_bot(model, callback)
    tenant.say(bot, "first", id="1")
    tenant.work()
    with recorded_statements() as sent:
        tenant.say(bot, "second", id="2")
        tenant.work()
    statements = [part for each in sent for part in each.split(";")]
    transactions = sum("enter_workspace" in statement for statement in statements)
    assert callback.texts == ["Re: first", "Re: second"]
    assert len(statements) + 2 * transactions == 39  # With BEGIN and COMMIT.


def test_a_session_of_100_000_messages_costs_what_one_of_100_does(tenant, stranger):
    sessions = {length: tenant.new_session() for length in (100, 100_000)}
    with connect_as_superuser(settings.DATA_DIR) as database:
        for length, session in sessions.items():
            tenant.send(session, "hi")
            tenant.work()
            lengthen(database, session, length)

    counts = []
    for length, session in sessions.items():
        with recorded_statements() as statements:
            tenant.send(session, "last")
            tenant.work()
            tenant.get(f"/sessions/{session}/attempts?order=newest")
            page = tenant.get(f"/sessions/{session}/messages?order=newest")["results"]
        assert [each["text"] for each in page] == ["last"] * 2 + ["hi"] * 48
        assert tenant.get(f"/sessions/{session}")["message_count"] == length + 2
        assert 0 < pages_read_by(tenant, statements) < 400  # The long one's messages fill 2,000.
        counts.append(len(statements))
    assert counts[0] == counts[1]

    # Nor does a workspace that has grown since the statistics were taken.
    session = stranger.new_session()
    stranger.ask(session)
    with connect_as_superuser(settings.DATA_DIR) as database:
        lengthen(database, session, 10_000, analyse=False)
    with recorded_statements() as statements:
        stranger.send(session, "last")
        stranger.work()
    assert 0 < pages_read_by(stranger, statements) < 100
