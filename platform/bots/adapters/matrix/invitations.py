"""Accepting and declining invitations. A sync tells of each only once, so they are kept."""

import time

from bots.adapters.matrix.homeserver import Homeserver, Json, list_at, text_at
from bots.adapters.protocol import SendFailed

MOST_TRIES = 10


class Invitations:
    def __init__(self, server: Homeserver, user: str, allowed: list[str], state: Json) -> None:
        self._server, self._user = server, user
        self._allowed = set(allowed or [_server_of(user)])
        self._open: dict[str, Json] = dict(state.get("invitations", {}))

    def as_state(self) -> Json:
        return {"invitations": dict(self._open)}

    def note(self, room: str, news: Json) -> None:
        for event in list_at(news, "invite_state", "events"):
            about = text_at(event, "type"), text_at(event, "state_key")
            if about == ("m.room.member", self._user):
                self._open[room] = {"from": text_at(event, "sender"), "tries": 0, "due": 0}

    async def answer_those_due(self) -> None:
        """A room whose server is down must not keep the bot from its other rooms."""
        for room, invitation in list(self._open.items()):
            if invitation["due"] > time.time():
                continue
            inviter = invitation["from"]
            action = "join" if self._allowed & {"*", inviter, _server_of(inviter)} else "leave"
            del self._open[room]
            try:
                await self._server.ask("POST", "rooms", room, action, json={})
            except SendFailed as failure:
                tries = invitation["tries"] + (not failure.retry_after)
                if not failure.permanent and tries < MOST_TRIES:
                    due = time.time() + (failure.retry_after or 2**tries)
                    self._open[room] = {"from": inviter, "tries": tries, "due": due}


def _server_of(user: str) -> str:
    return user.partition(":")[2]
