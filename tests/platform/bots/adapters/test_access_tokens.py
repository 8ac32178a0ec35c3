"""Access tokens, with independent caches on the real Valkey, and while Valkey is down."""

import asyncio
import socket
import time
import uuid
from types import SimpleNamespace

import pytest
from redis.asyncio import Redis

from bots.adapters import access_tokens
from bots.adapters.access_tokens import AccessToken, SharedToken, TokenCache
from bots.adapters.protocol import SendFailed
from tenants.jobs.event_loop import run_on_loop
from tenants.lib.valkey import valkey_client


class Issuer:
    def __init__(self):
        self.key, self.count, self.failure = f"manyroom:access-token:{uuid.uuid4()}", 0, None
        self.is_asked, self.may_answer = asyncio.Event(), asyncio.Event()
        self.may_answer.set()

    async def __call__(self):
        self.count += 1
        self.is_asked.set()
        await self.may_answer.wait()
        if self.failure:
            raise self.failure
        return AccessToken(f"token-{self.count}", 3600)

    def get(self, cache, refused=""):
        return cache.get(self.key, self, refused)


@pytest.fixture
def issuer(servers, monkeypatch):
    monkeypatch.setattr(access_tokens, "VALKEY_SECONDS", 30)
    return Issuer()


def run(coroutine):
    return run_on_loop(coroutine).result(30)


def test_workers_share_one_encrypted_token_and_replace_it_once(issuer):
    async def together(refused):
        issuer.is_asked.clear()
        issuer.may_answer.clear()
        first, *others = [asyncio.create_task(issuer.get(each, refused)) for each in workers * 3]
        await issuer.is_asked.wait()
        first.cancel()
        issuer.may_answer.set()
        return set(await asyncio.gather(*others))

    workers = [TokenCache() for _ in range(3)]
    assert run(together("")) == {"token-1"}
    assert run(together("token-1")) == {"token-2"}
    assert run(issuer.get(TokenCache())) == "token-2" and issuer.count == 2
    assert b"token-2" not in run(valkey_client().get(issuer.key))


def test_a_token_is_refreshed_early_and_outlives_a_failed_refresh(issuer):
    run(issuer.get(TokenCache()))
    run(valkey_client().expire(issuer.key, 200))
    issuer.failure, worker = SendFailed("Down."), TokenCache()
    assert [run(issuer.get(worker)) for _ in range(2)] == ["token-1"] * 2 and issuer.count == 2
    with pytest.raises(SendFailed, match="Down"):
        run(issuer.get(worker, refused="token-1"))
    issuer.failure = SendFailed("Revoked.", retryable=False)
    with pytest.raises(SendFailed, match="Revoked"):
        run(issuer.get(TokenCache()))
    issuer.failure = None
    assert run(issuer.get(TokenCache())) == "token-5"


def test_a_refused_request_is_repeated_once_and_other_credentials_get_another_token(issuer):
    async def request(token):
        sent.append(token)
        return 401

    sent, token = [], SharedToken([issuer.key, "secret"], issuer)
    assert run(token.call(request, lambda status: status == 401)) == 401
    assert sent == ["token-1", "token-2"]
    assert run(SharedToken([issuer.key, "secret"], issuer).get()) == "token-2"
    assert run(SharedToken([issuer.key, "guess"], issuer).get()) == "token-3"


def test_a_worker_keeps_its_own_token_while_valkey_is_down(issuer, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        client, worker = Redis(host="127.0.0.1", port=hung.getsockname()[1]), TokenCache()
        monkeypatch.setattr(access_tokens, "valkey_client", lambda: client)
        monkeypatch.setattr(access_tokens, "VALKEY_SECONDS", 0.01)
        assert [run(issuer.get(worker)) for _ in range(2)] == ["token-1"] * 2
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + 3400)
        monkeypatch.setattr(access_tokens, "time", later)
        assert run(issuer.get(worker)) == "token-2"
