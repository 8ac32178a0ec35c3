"""A bot's session on Discord's gateway.

The session is stored in the connection's state, so that any process can resume it.
"""

import sys
import time
from functools import partial
from typing import Any

from yarl import URL

from bots.adapters.discord import identify_limits
from bots.adapters.discord.buttons import read_press
from bots.adapters.discord.events import Identity, own_roles_in, read_message
from bots.adapters.discord.lookups import Lookups
from bots.adapters.discord.rest import BAD_TOKEN, Rest, body_or_raise
from bots.adapters.discord.websocket import GatewaySocket, Op, SocketClosed, open_gateway_socket
from bots.adapters.http_client import unreachable_error
from bots.adapters.network import Ingress, Network, commit_and_acknowledge
from bots.adapters.protocol import SendFailed
from tenants import outbound

GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15

# Discord sometimes asks for a reconnect. Only several short connections in a row are a failure.
SHORT_SECONDS = 30
SHORT_CONNECTIONS_IN_A_ROW = 3
CHECKPOINT_SECONDS = 30
MAX_ROLES = 2500  # The bot has one role per server, and a session has at most this many servers.
MAX_THREADS = 200
"""The state keeps the channel of this many threads."""

SESSION_ENDED_CODES = (4003, 4007, 4009)
RATE_LIMITED = 4008
PERMANENT_CLOSE_CODES = {
    4004: BAD_TOKEN,
    4010: "Discord rejected the shard.",
    4011: "The bot is in so many servers that it needs sharding, which Manyroom does not support.",
    4012: "Discord no longer supports this gateway version. Upgrade Manyroom.",
    4013: "Discord does not recognise the requested intents. Upgrade Manyroom.",
    4014: "Enable the Message Content intent (MESSAGE_CONTENT) on the Bot page of the Developer "
    "Portal and reconnect, or turn `message_content` off.",
}


class Gateway:
    def __init__(self, network: Network, rest: Rest, ingress: Ingress) -> None:
        self._network, self._rest, self._ingress = network, rest, ingress
        self._lookups = Lookups(rest)
        self._intents = GUILDS | GUILD_MESSAGES | DIRECT_MESSAGES
        if network.bot.config.get("message_content"):
            self._intents |= MESSAGE_CONTENT
        self._owner = f"{rest.account} {self._intents}"  # A session's intents cannot change.
        stored = ingress.state.get("session") or {}
        self._session: dict[str, Any] = stored if stored.get("owner") == self._owner else {}
        """The current session. It is ahead of the stored one by the events that need no commit."""
        self._committed: int | None = self._session.get("sequence")
        self._committed_at = time.monotonic()

    async def run(self) -> None:
        short_connections = 0
        while True:
            began = time.monotonic()
            closed = await self._connect()
            short_connections = (
                short_connections + 1 if time.monotonic() - began < SHORT_SECONDS else 0
            )
            if short_connections >= SHORT_CONNECTIONS_IN_A_ROW:
                raise SendFailed(closed)

    async def _connect(self) -> str:
        """Run one websocket connection until it ends, and return the reason."""
        before = self._session
        address = before.get("resume_url") or await self._fetch_gateway_url()
        try:
            # Discord may treat a heartbeat as a receipt, so it has the committed sequence number.
            async with open_gateway_socket(address, lambda: self._committed) as link:
                while True:
                    await self._handle_frame(link, await link.next(), address)
        except outbound.Unreachable as error:
            if not before.get("resume_url"):
                raise unreachable_error("Discord's gateway", error) from None
            await self._save(self._session | {"resume_url": ""})
            return f"Discord's gateway could not be reached. {error}"
        except SocketClosed as closed:
            await self._handle_close(closed, has_advanced=self._session is not before)
            return str(closed)

    async def _handle_close(self, closed: SocketClosed, has_advanced: bool) -> None:
        if advice := PERMANENT_CLOSE_CODES.get(closed.close_code):
            raise SendFailed(f"{closed} {advice}", retryable=False)
        if closed.close_code == RATE_LIMITED:
            raise SendFailed(str(closed), retry_after=60)
        if closed.close_code in SESSION_ENDED_CODES:
            await self._save({})
        elif self._session and not has_advanced:
            # The resume failed. Try the main address next, and after that start a new session.
            has_own_address = self._session["resume_url"]
            await self._save(self._session | {"resume_url": ""} if has_own_address else {})

    async def _fetch_gateway_url(self) -> str:
        if not self._session:
            await identify_limits.wait_for_identify_slot(self._ingress)
        info = body_or_raise(await self._rest.request("GET", "/gateway/bot"))
        if not self._session:
            identify_limits.check_session_start_limit(info.get("session_start_limit"))
        address = _parsed(info.get("url"))
        schemes = ("wss", "ws") if URL(self._rest.base).scheme == "http" else ("wss",)
        if not address.host or address.scheme not in schemes:
            raise SendFailed("Discord returned no gateway URL that is safe to send the token to.")
        return str(address)

    async def _handle_frame(self, link: GatewaySocket, frame: dict[str, Any], address: str) -> None:
        match frame:
            case {"op": Op.HELLO}:
                await self._identify_or_resume(link)
            case {"op": Op.RECONNECT} | {"op": Op.INVALID_SESSION, "d": True}:
                raise SocketClosed("Discord asked for a new connection.")
            case {"op": Op.INVALID_SESSION}:
                await self._save({})
                raise SocketClosed("Discord ended the session.")
            case {"t": "READY"}:
                await self._start_session(frame, address)
            case {"t": str(kind), "s": int(sequence)} if self._session:
                self._session = self._session | {"sequence": sequence}
                await self._dispatch(kind, frame.get("d"))

    async def _identify_or_resume(self, link: GatewaySocket) -> None:
        token = {"token": self._rest.token}
        if self._session:
            position = {"session_id": self._session["id"], "seq": self._session["sequence"]}
            await link.send(Op.RESUME, token | position)
        else:
            await identify_limits.record_identify(self._ingress)
            properties = {"os": sys.platform, "browser": "Manyroom", "device": "Manyroom"}
            await link.send(
                Op.IDENTIFY, {**token, "intents": self._intents, "properties": properties}
            )

    async def _start_session(self, ready: dict[str, Any], address: str) -> None:
        match ready:
            case {"s": int(sequence), "d": {"session_id": str(name), "user": {"id": str(user_id)}}}:
                session = {"owner": self._owner, "id": name, "user_id": user_id, "roles": []}
                resume_url = resume_address(address, ready["d"].get("resume_gateway_url"))
                await self._save({**session, "sequence": sequence, "resume_url": resume_url})
                await self._ingress.mark_connected()
            case _:
                raise SendFailed("Discord sent a malformed READY event.")

    async def _dispatch(self, kind: str, data: Any) -> None:
        user_id, roles = self._session["user_id"], self._session["roles"]
        if kind == "RESUMED":
            await self._ingress.mark_connected()
        elif kind == "MESSAGE_CREATE":
            own = Identity(self._network, user_id, roles)
            # Read it first without details, so that an ignored message costs no request.
            if read_message(data, own):
                await self._accept(data, own)
        elif kind == "INTERACTION_CREATE" and (press := read_press(data)):
            await commit_and_acknowledge(
                self._ingress.accept(*press, session=self._session),
                partial(self._rest.acknowledge, data["id"], str(data.get("token"))),
            )
            self._record_commit()
        elif found_roles := own_roles_in(kind, data, user_id):
            self._session["roles"] = list(dict.fromkeys(roles + found_roles))[-MAX_ROLES:]
        if time.monotonic() - self._committed_at > CHECKPOINT_SECONDS:
            await self._save(self._session)

    async def _accept(self, message: Any, own: Identity) -> None:
        details = await self._lookups.details_of(message)
        if not (found := read_message(message, own, details)):
            return
        known = self._ingress.state.get("threads", [])
        changes: dict[str, Any] = {}
        if details.parent_id and (thread := [found[0].id, details.parent_id]) not in known:
            changes["threads"] = [*known, thread][-MAX_THREADS:]
        await self._ingress.accept(*found, session=self._session, **changes)
        self._record_commit()

    async def _save(self, session: dict[str, Any]) -> None:
        await self._ingress.save(session=session)
        self._session = session
        self._record_commit()

    def _record_commit(self) -> None:
        self._committed, self._committed_at = self._session.get("sequence"), time.monotonic()


def resume_address(named: str, offered: Any) -> str:
    """Return the `offered` resume URL if it belongs to the same gateway as `named`, or else "".

    `named` is the gateway URL that the API server returned.
    """
    first, second = _parsed(named), _parsed(offered)
    both_on_discord = all((each.host or "").endswith(".discord.gg") for each in (first, second))
    is_same = (first.host, first.port) == (second.host, second.port)
    return str(second) if first.scheme == second.scheme and (is_same or both_on_discord) else ""


def _parsed(address: Any) -> URL:
    try:
        return URL(address)
    except (TypeError, ValueError):
        return URL()
