"""A strict fake of Telegram's Bot API, with one bot."""

import itertools
import json
import re
import select
import threading
import time
import uuid
from email import policy
from email.parser import BytesParser

from tests.support.markup import telegram_text
from tests.support.servers import Server

BOT = {"id": 7_000_000_001, "is_bot": True, "first_name": "Room", "username": "Room_bot"}


class Refusal(Exception):
    def __init__(self, code, description, **parameters):
        self.body = {"ok": False, "error_code": code, "description": description}
        self.body |= {"parameters": parameters} if parameters else {}

    def __call__(self, exchange):
        exchange.reply(self.body["error_code"], self.body)


def require(condition, problem, **parameters):
    if not condition:
        raise Refusal(400, f"Bad Request: {problem}", **parameters)


def units(text):
    return len(text.encode("utf-16-le")) // 2


def is_allowed(update, allowed_updates):
    return "callback_query" not in update or "callback_query" in allowed_updates


class TelegramServer(Server):
    def __init__(self, sent, script, buttons=None, unanswered=None):
        super().__init__()
        self.buttons = {} if buttons is None else buttons
        self.unanswered = set() if unanswered is None else unanswered
        self.token = f"{BOT['id']}:{uuid.uuid4().hex}"
        self.sent, self.script = sent, script
        self.requests = []
        """The method and the fields of each request."""
        self.overrides = {}
        """Handlers that replace the normal response, by method.

        Each is called with the exchange.
        """
        self.webhook, self.files, self.uploads = {}, {}, []
        self.deleted, self.migrated = set(), {}
        self.queue, self.polls, self.conflicts = [], [], 0
        self.longest_poll = 50
        self.message_ids = itertools.count(1)
        self._repeats, self._posted, self._lock = [], {}, threading.Lock()

    def calls(self, method):
        return [fields for name, fields in self.requests if name == method]

    def enqueue(self, update, is_repeat=False):
        """Queue an update. A repeat is returned once at any offset, as if it was not confirmed."""
        with self._lock:
            self.queue.append(update)
            self._repeats += [update] * is_repeat

    def answer(self, exchange):
        try:
            route = re.fullmatch(r"(/file)?/bot([^/]+)/(.+)", exchange.path)
            if route[2] != self.token:
                raise Refusal(401, "Unauthorized")
            if route[1]:
                return exchange.reply(200, self.files[route[3].removeprefix("files/")])
            method, fields = route[3], _fields(exchange)
            self.requests.append((method, fields))
            scripted = method == "sendMessage" and self.script and self.script.popleft()
            if behaviour := scripted or self.overrides.get(method):
                return behaviour(exchange)
            result = getattr(self, "_" + re.sub("[A-Z]", r"_\g<0>", method).lower())(
                exchange, **fields
            )
            return exchange.reply(200, {"ok": True, "result": result})
        except Refusal as refusal:
            return refusal(exchange)

    def _get_me(self, _):
        return BOT

    def _set_webhook(self, _, url, secret_token, **options):
        # Accept plain HTTP, as a self-hosted Bot API server does.
        require(url.startswith("http://127.0.0.1:"), "bad webhook: invalid URL")
        require(re.fullmatch(r"[\w-]{1,256}", secret_token), "secret token is not allowed")
        self.webhook = {"url": url, "secret_token": secret_token, **options}
        return True

    def _get_webhook_info(self, _):
        return {"url": ""} | {k: v for k, v in self.webhook.items() if k != "secret_token"}

    def _answer_callback_query(self, _, callback_query_id):
        require(callback_query_id in self.unanswered, "query is too old or query ID is invalid")
        self.unanswered.remove(callback_query_id)
        return True

    def _delete_webhook(self, _, drop_pending_updates=False):
        self.webhook, self.queue = {}, [] if drop_pending_updates else self.queue
        return True

    def _get_updates(self, exchange, timeout, allowed_updates, offset=0):
        if self.webhook:
            raise Refusal(409, "Conflict: can't use getUpdates method while webhook is active")
        began, hang_up = time.monotonic(), select.poll()
        hang_up.register(exchange.connection, select.POLLIN)
        self.polls.append(exchange)
        try:
            while not (updates := self._updates_from(offset, allowed_updates)):
                if time.monotonic() - began >= min(timeout, self.longest_poll):
                    break
                if hang_up.poll(10):
                    raise ConnectionResetError
                if self.polls[-1] is not exchange:
                    self.conflicts += 1
                    raise Refusal(409, "Conflict: terminated by other getUpdates request")
            return updates
        finally:
            self.polls.remove(exchange)

    def _updates_from(self, offset, allowed):
        with self._lock:
            self.queue = [u for u in self.queue if u["update_id"] >= offset or u in self._repeats]
            self._repeats = []
            return [update for update in self.queue if is_allowed(update, allowed)][:100]

    def _send_message(
        self, _, text, link_preview_options, parse_mode=None, reply_markup=None, **address
    ):
        self._check_address(**address)
        buttons = _buttons_in(reply_markup)
        shown, message_id = _visible_text(text, parse_mode), next(self.message_ids)
        with self._lock:
            self._posted[address["chat_id"], message_id] = len(self.sent)
            self.last_posted_id, self.last_address = message_id, address
            self.buttons |= {len(self.sent): buttons} if buttons else {}
            self.sent.append(shown)
        return {"message_id": message_id}

    def _edit_message_text(
        self, _, chat_id, message_id, text, link_preview_options, parse_mode=None, reply_markup=None
    ):
        index = self._posted.get((chat_id, message_id))
        require(index is not None and message_id not in self.deleted, "message to edit not found")
        shown, buttons = _visible_text(text, parse_mode), _buttons_in(reply_markup)
        require(
            (shown, buttons) != (self.sent[index], self.buttons.get(index, [])),
            "message is not modified: specified new message content and reply markup are exactly "
            "the same as a current content and reply markup of the message",
        )
        self.sent[index] = shown
        self.buttons.pop(index, None)
        self.buttons |= {index: buttons} if buttons else {}
        return {"message_id": message_id}

    def _send_chat_action(self, _, action, **address):
        self._check_address(**address)
        require(action == "typing", "wrong parameter action in request")
        return True

    def _send_photo(self, _, photo, **address):
        name, content = photo
        require(len(content) <= 10 * 2**20, "file is too big for a photo")
        require(content.startswith(b"\x89PNG"), "IMAGE_PROCESS_FAILED")
        return self._store_upload("photo", name, content, address)

    def _send_document(self, _, document, **address):
        return self._store_upload("document", *document, address)

    def _store_upload(self, kind, name, content, address):
        self._check_address(**address)
        require(content, "file must be non-empty")
        self.uploads.append((kind, name, content))
        return {"message_id": next(self.message_ids)}

    def _get_file(self, _, file_id):
        require(file_id in self.files, "file is too big")
        return {"file_id": file_id, "file_path": f"files/{file_id}"}

    def _check_address(self, chat_id, message_thread_id=0, reply_parameters=None):
        require(isinstance(chat_id, int), "chat not found")
        require(isinstance(message_thread_id, int), "message thread not found")
        moved = self.migrated.get(chat_id)
        require(not moved, "group chat was upgraded to a supergroup chat", migrate_to_chat_id=moved)
        if reply_parameters and not reply_parameters.get("allow_sending_without_reply"):
            is_there = reply_parameters["message_id"] not in self.deleted
            require(is_there, "message to be replied not found")


def _visible_text(text, parse_mode):
    try:
        shown = {"HTML": telegram_text, None: str}[parse_mode](text).strip()
    except ValueError as error:
        raise Refusal(400, f"Bad Request: can't parse entities: {error}") from None
    require(shown, "message text is empty")
    require(units(shown) <= 4096, "message is too long")
    return shown


def _buttons_in(markup):
    buttons = [button for row in (markup or {}).get("inline_keyboard", ()) for button in row]
    for button in buttons:
        require(button["text"] and len(button) == 2, "can't parse inline keyboard button")
        if url := button.get("url"):
            is_valid = re.match(r"tg://|https?://[^/.]+\.\w", url)
            require(is_valid, f"inline keyboard button URL '{url}' is invalid: Wrong HTTP URL")
        else:
            require(1 <= len(button["callback_data"].encode()) <= 64, "BUTTON_DATA_INVALID")
    return [(each["text"], each.get("url") or each["callback_data"]) for each in buttons]


def _fields(exchange):
    kind = exchange.headers["Content-Type"]
    if kind == "application/json":
        return json.loads(exchange.raw)
    head = f"Content-Type: {kind}\r\n\r\n".encode()
    fields = {}
    for part in BytesParser(policy=policy.HTTP).parsebytes(head + exchange.raw).iter_parts():
        name, content = part.get_filename(), part.get_payload(decode=True)
        value = (name, content) if name else json.loads(content)
        fields[part.get_param("name", header="content-disposition")] = value
    return fields
