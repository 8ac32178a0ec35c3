"""What IMAP and SMTP share: the guarded connection, TLS, the login and the wording of failures."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from yarl import URL

from bots.adapters.access_tokens import AccessToken, SharedToken
from bots.adapters.email.config import PORTS
from bots.adapters.http_client import send_request
from bots.adapters.protocol import SendFailed
from tenants import outbound

T = TypeVar("T")

TIMEOUT_SECONDS = 60
TRANSFER_SECONDS = 300
"""The time limit for reading or sending one whole mail."""

_GRANT_FIELDS = ("client_id", "client_secret", "refresh_token", "scope")


class LoginRefused(SendFailed):
    retryable = False


@dataclass(frozen=True, slots=True)
class Server:
    """One of the account's two servers, with the credentials for it."""

    name: str
    host: str
    port: int
    uses_starttls: bool
    tls: ssl.SSLContext
    username: str
    secret: str = field(repr=False)
    uses_oauth: bool
    """Whether `secret` is an access token, and not a password."""

    async def connect(self) -> socket.socket:
        return await outbound.connect(self.host, self.port)

    def failure(self, problem: str, answer: object = "", *, retryable: bool = True) -> SendFailed:
        """Return an error that says what the server did, and quotes it without the secret."""
        said = " ".join(str(answer).replace(self.secret, "…").replace("\0", "").split())[:300]
        quoted = f" It said: {said.encode(errors='replace').decode()}" if said else ""
        return SendFailed(f"The {self.name} server {problem}.{quoted}", retryable=retryable)

    def login_refused(self) -> SendFailed:
        """The server's answer is left out, because it may repeat the encoded credentials."""
        secret = "access token" if self.uses_oauth else "password"
        return LoginRefused(
            f"The {self.name} server refused the login. The username or {secret} is not valid."
        )

    def lacks_starttls(self) -> SendFailed:
        return self.failure("does not offer STARTTLS, so the password was not sent")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except outbound.Unreachable as error:
            problem = f"cannot be reached. {str(error).removesuffix('.')}"
            raise self.failure(problem, retryable=error.retryable) from None
        except OSError as error:
            raise self.failure(_describe(error, self.uses_starttls)) from None


async def with_server(
    config: Mapping[str, Any], protocol: str, use: Callable[[Server], Awaitable[T]]
) -> T:
    """Call `use` with a bot's `imap` or `smtp` server. A refused access token is replaced once."""
    url = URL(config[f"{protocol}_server"])
    server = Server(
        name=protocol.upper(),
        host=url.raw_host or "",
        port=url.explicit_port or PORTS[url.scheme],
        uses_starttls=url.scheme == protocol,
        tls=await asyncio.to_thread(_tls_context, config["ca_certificate"]),
        username=config["username"] or config["address"],
        secret=config["password"],
        uses_oauth=bool(config["oauth_token_url"]),
    )
    if not server.uses_oauth:
        return await use(server)
    grant = {
        "grant_type": "refresh_token" if config["oauth_refresh_token"] else "client_credentials",
        **{name: config[f"oauth_{name}"] for name in _GRANT_FIELDS if config[f"oauth_{name}"]},
    }
    token_url = config["oauth_token_url"]
    shared = SharedToken([token_url, *grant.values()], partial(_fetch_token, token_url, grant))
    token = await shared.get()
    with suppress(LoginRefused):
        return await use(replace(server, secret=token))
    return await use(replace(server, secret=await shared.get(refused=token)))


async def _fetch_token(url: str, grant: dict[str, str]) -> AccessToken:
    secrets = [grant[name] for name in ("client_secret", "refresh_token") if name in grant]
    response = await send_request("The OAuth server", "POST", url, secrets, data=grant)
    body = response.body if isinstance(response.body, dict) else {}
    token, seconds = body.get("access_token"), str(body.get("expires_in", 3600))
    if response.status != 200 or not (isinstance(token, str) and seconds.isdecimal()):
        raise response.failure(body.get("error_description") or body.get("error") or "No token.")
    return AccessToken(token, int(seconds))


@lru_cache(maxsize=100)
def _tls_context(ca_certificate: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca_certificate or None)


def _describe(error: OSError, uses_starttls: bool) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that is not valid ({cause.verify_message}). "
            "For a private certificate authority, set ca_certificate"
        )
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return "failed the TLS handshake. Check that the scheme fits the port"
    if isinstance(cause, TimeoutError):
        return "did not answer in time" + ". Check that the port uses STARTTLS" * uses_starttls
    return "closed the connection"
