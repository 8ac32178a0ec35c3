"""How long the admin site's pages take in a workspace with a million messages."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.servers import CallbackServer
from tests.support.waiting import eventually

SESSIONS, EXCHANGES = 20_000, 500_000
ROUNDS = 5

_COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
# Copy `n` is of the one real exchange. The last is the newest, and all span 30 days.
_WHEN = f"now() - interval '30 days' * (1 - n / {EXCHANGES}.0)"
_EACH = EXCHANGES // SESSIONS
_IN_SESSION = {"session_id": f"md5(session_id::text || (n - 1) / {_EACH} + 1)::uuid"}
_FAILS = "n % 1000 = 0"  # Rare rows are the hardest to list.


def _copy_of(column):
    return f"md5({column}::text || n)::uuid"


_COPIES = {
    "chat_message": {
        **_IN_SESSION,
        "attempt_id": _copy_of("attempt_id"),
        "position": "position + 100 * n",
        "turn": "turn + 100 * n",
        "text": "repeat('Some words of a question or an answer. ', 4) || n",
        "stopped_by": f"CASE WHEN {_FAILS} AND role = 'user' THEN 'runner' ELSE '' END",
    },
    "chat_attempt": {
        **_IN_SESSION,
        "turn": "turn + 100 * n",
        "message_ids": f"ARRAY[{_copy_of('message_ids[1]')}]",
        "status": f"CASE WHEN {_FAILS} THEN 'failed' ELSE status END",
    },
    "chat_delivery": {
        **_IN_SESSION,
        "message_id": _copy_of("message_id"),
        "position": "position + 100 * n",
        "status": f"CASE WHEN {_FAILS} THEN 'failed' ELSE status END",
    },
    "chat_session": {
        "chat_id": "'chat-' || n",
        "handle_name": "'handle-' || n",
        "message_count": str(2 * _EACH),
        "active_at": f"now() - interval '30 days' * (1 - n / {SESSIONS}.0)",
    },
    # Every hour has 12 classes of speed in each of 8 shards.
    "chat_activity": {
        "hour": "hour - interval '1 hour' * ((n - 1) / 96)",
        "speed": "40 + n % 12",
        "shard": "(n - 1) % 96 / 12",
    },
}
_TIMES = {"chat_session": SESSIONS, "chat_activity": 30 * 24 * 96}


def measure_admin(deployment):
    pages, browser = fill(deployment), deployment.log_in()
    rows = []
    for title, path in pages.items():
        seconds = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            assert browser.get(f"{deployment.address}/admin/{path}").status_code == 200
            seconds.append(time.perf_counter() - began)
        rows.append({"page": title, "median_ms": 1000 * statistics.median(seconds)})
    return rows


def fill(deployment):
    """Returns the path of each page to time."""
    api = deployment.api
    with CallbackServer() as callback:
        session = api.say(api.new_bot(callback=callback), "hi")["session_id"]
        eventually(lambda: api.all(f"/deliveries?session={session}&status=delivered"))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda table: _multiply(deployment, table, session), _COPIES))
    with deployment.database("postgres") as database:
        newest = "SELECT session_id, id FROM chat_message WHERE position > %s LIMIT 1"
        session, message = database.execute(newest, [100 * EXCHANGES]).fetchone()
    return {
        **{f"Home, {period}": f"?period={period}" for period in ("day", "week", "month")},
        "Inbox": "chat/session/",
        "Inbox, searched": f"chat/session/?q={EXCHANGES - 1}",
        "Inbox, not delivering": "chat/session/?needs=delivery",
        "Messages": "chat/message/",
        "Messages, unanswered": "chat/message/?unanswered=yes",
        "Attempts": "chat/attempt/",
        "Attempts, failed": "chat/attempt/?status__exact=failed",
        "Deliveries": "chat/delivery/",
        "Deliveries, pending": "chat/delivery/?status__exact=pending",
        "Deliveries, failed": "chat/delivery/?status__exact=failed",
        "A session": f"chat/session/{session}/change/",
        "A trace": f"trace/{message}/",
    }


def _multiply(deployment, table, session):
    originals = {
        "chat_session": f"SELECT * FROM chat_session WHERE id = '{session}'",
        "chat_activity": "SELECT * FROM chat_activity WHERE outcome = 'completed'"
        f" AND workspace_id = (SELECT workspace_id FROM chat_session WHERE id = '{session}')"
        " LIMIT 1",
    }.get(table, f"SELECT * FROM {table} WHERE session_id = '{session}'")
    with deployment.database("postgres") as database:
        database.execute("SET session_replication_role = replica")  # Skips the key checks.
        values = {name: f'"{name}"' for (name,) in database.execute(_COLUMNS, [table])}
        values |= {"id": _copy_of("id"), "created_at": _WHEN, **_COPIES[table]}
        database.execute(
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
            f" FROM generate_series(1, {_TIMES.get(table, EXCHANGES)}) n, ({originals}) original"
            " ORDER BY n"
        )
        database.execute(f"VACUUM ANALYZE {table}")
