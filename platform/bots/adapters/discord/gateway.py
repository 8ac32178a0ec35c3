"""A bot's session on Discord's gateway. It is kept in `line.state`, so any holder can resume it."""

import sys
import time
from typing import Any

from yarl import URL

from bots.adapters.calls import unreachable
from bots.adapters.discord import identifying
from bots.adapters.discord.events import Identity, own_roles_in, read_message
from bots.adapters.discord.link import Ended, Link, Op, linked
from bots.adapters.discord.rest import BAD_TOKEN, Rest, checked
from bots.adapters.network import Line, Network
from bots.adapters.protocol import SendFailed
from tenants import outbound

GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15

# Discord asks for a reconnect now and then. Only a run of short connections is a failure.
SHORT_SECONDS = 30
SHORT_CONNECTIONS_IN_A_ROW = 3
CHECKPOINT_SECONDS = 30
MAX_ROLES = 2500  # One for each server, and a session has no more servers.

SESSION_IS_OVER = (4003, 4007, 4009)
RATE_LIMITED = 4008
FOR_GOOD = {
    4004: BAD_TOKEN,
    4010: "It refused the shard.",
    4011: "The bot is in so many servers that it needs sharding, which Manyroom does not do.",
    4012: "It no longer speaks this version of its gateway. Upgrade Manyroom.",
    4013: "It does not know the intents that were asked for. Upgrade Manyroom.",
    4014: "Enable the Message Content intent (MESSAGE_CONTENT) on the Bot page of the Developer "
    "Portal and reconnect, or turn `message_content` off.",
}


class Gateway:
    def __init__(self, network: Network, rest: Rest, line: Line) -> None:
        self._network, self._rest, self._line = network, rest, line
        self._intents = GUILDS | GUILD_MESSAGES | DIRECT_MESSAGES
        if network.bot.config.get("message_content"):
            self._intents |= MESSAGE_CONTENT
        self._owner = f"{rest.account} {self._intents}"  # A session's intents cannot change.
        stored = line.state.get("session") or {}
        self._session: dict[str, Any] = stored if stored.get("owner") == self._owner else {}
        """Ahead of the stored one by the events that needed no commit."""
        self._committed: int | None = self._session.get("sequence")
        self._committed_at = time.monotonic()

    async def hold(self) -> None:
        short_ones = 0
        while True:
            began = time.monotonic()
            ending = await self._connect()
            short_ones = short_ones + 1 if time.monotonic() - began < SHORT_SECONDS else 0
            if short_ones >= SHORT_CONNECTIONS_IN_A_ROW:
                raise SendFailed(ending)

    async def _connect(self) -> str:
        """Follow one connection to its end, and say what that was."""
        before = self._session
        address = before.get("resume_url") or await self._ask_for_address()
        try:
            # A heartbeat may be taken as a receipt, so it too names only what is committed.
            async with linked(address, lambda: self._committed) as link:
                while True:
                    await self._follow(link, await link.next(), address)
        except outbound.Unreachable as error:
            if not before.get("resume_url"):
                raise unreachable("Discord's gateway", error) from None
            await self._save(self._session | {"resume_url": ""})
            return f"Discord's gateway was not reached. {error}"
        except Ended as ending:
            await self._after(ending, has_advanced=self._session is not before)
            return str(ending)

    async def _after(self, ending: Ended, has_advanced: bool) -> None:
        if advice := FOR_GOOD.get(ending.close_code):
            raise SendFailed(f"{ending} {advice}", permanent=True)
        if ending.close_code == RATE_LIMITED:
            raise SendFailed(str(ending), retry_after=60)
        if ending.close_code in SESSION_IS_OVER:
            await self._save({})
        elif self._session and not has_advanced:
            # It was not resumed. Try at the main address, and after that begin anew.
            has_own_address = self._session["resume_url"]
            await self._save(self._session | {"resume_url": ""} if has_own_address else {})

    async def _ask_for_address(self) -> str:
        if not self._session:
            await identifying.until_our_count_allows(self._line)
        told = checked(await self._rest.ask("GET", "/gateway/bot"))
        if not self._session:
            identifying.require_reserve(told.get("session_start_limit"))
        address = _parsed(told.get("url"))
        schemes = ("wss", "ws") if URL(self._rest.base).scheme == "http" else ("wss",)
        if not address.host or address.scheme not in schemes:
            raise SendFailed("Discord named no gateway that the token can safely be sent to.")
        return str(address)

    async def _follow(self, link: Link, frame: dict[str, Any], address: str) -> None:
        match frame:
            case {"op": Op.HELLO}:
                await self._introduce(link)
            case {"op": Op.RECONNECT} | {"op": Op.INVALID_SESSION, "d": True}:
                raise Ended("Discord asked for a new connection.")
            case {"op": Op.INVALID_SESSION}:
                await self._save({})
                raise Ended("Discord ended the session.")
            case {"t": "READY"}:
                await self._begin(frame, address)
            case {"t": str(kind), "s": int(sequence)} if self._session:
                self._session = self._session | {"sequence": sequence}
                await self._dispatch(kind, frame.get("d"))

    async def _introduce(self, link: Link) -> None:
        token = {"token": self._rest.token}
        if self._session:
            place = {"session_id": self._session["id"], "seq": self._session["sequence"]}
            await link.send(Op.RESUME, token | place)
        else:
            await identifying.count_one(self._line)
            properties = {"os": sys.platform, "browser": "Manyroom", "device": "Manyroom"}
            await link.send(
                Op.IDENTIFY, {**token, "intents": self._intents, "properties": properties}
            )

    async def _begin(self, ready: dict[str, Any], address: str) -> None:
        match ready:
            case {"s": int(sequence), "d": {"session_id": str(name), "user": {"id": str(user_id)}}}:
                session = {"owner": self._owner, "id": name, "user_id": user_id, "roles": []}
                resume_url = resume_address(address, ready["d"].get("resume_gateway_url"))
                await self._save({**session, "sequence": sequence, "resume_url": resume_url})
                await self._line.connected()
            case _:
                raise SendFailed("Discord began a session that cannot be read.")

    async def _dispatch(self, kind: str, data: Any) -> None:
        user_id, roles = self._session["user_id"], self._session["roles"]
        if kind == "RESUMED":
            await self._line.connected()
        elif kind == "MESSAGE_CREATE":
            if found := read_message(data, Identity(self._network, user_id, roles)):
                await self._line.accept(*found, session=self._session)
                self._note_commit()
        elif found_roles := own_roles_in(kind, data, user_id):
            self._session["roles"] = list(dict.fromkeys(roles + found_roles))[-MAX_ROLES:]
        if time.monotonic() - self._committed_at > CHECKPOINT_SECONDS:
            await self._save(self._session)

    async def _save(self, session: dict[str, Any]) -> None:
        await self._line.save(session=session)
        self._session = session
        self._note_commit()

    def _note_commit(self) -> None:
        self._committed, self._committed_at = self._session.get("sequence"), time.monotonic()


def resume_address(named: str, offered: Any) -> str:
    """The `offered` one, if it belongs to the gateway that the API server `named`."""
    first, second = _parsed(named), _parsed(offered)
    are_discords = all((each.host or "").endswith(".discord.gg") for each in (first, second))
    is_same = (first.host, first.port) == (second.host, second.port)
    return str(second) if first.scheme == second.scheme and (is_same or are_discords) else ""


def _parsed(address: Any) -> URL:
    try:
        return URL(address)
    except (TypeError, ValueError):
        return URL()
