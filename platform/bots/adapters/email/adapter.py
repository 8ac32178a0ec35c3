"""The e-mail adapter. Its libraries are imported only when a bot uses it."""

import asyncio
from base64 import b64decode
from contextlib import closing
from functools import partial

from bots.adapters.email.account import with_server
from bots.adapters.email.config import EmailConfig
from bots.adapters.email.identity import is_address, parse_chat_id
from bots.adapters.network import Download, Ingress, Network, SendOptions
from bots.adapters.protocol import SendFailed
from bots.markup import Dialect, Part
from bots.markup.dialects import characters, html_syntax
from bots.messages import Chat, Outbound, OutboundFile
from tenants.jobs.event_loop import in_bulk_thread

_CELL = 'style="border:1px solid #ccc;padding:4px 8px"'
# A mail client has no style sheet, so a table brings its own lines.
_TEMPLATES = {
    "table": '<table style="border-collapse:collapse">{}</table>',
    "th": f"<th {_CELL}>{{}}</th>",
    "td": f"<td {_CELL}>{{}}</td>",
}


class EmailAdapter(Network):
    label = "E-mail"
    config_form = EmailConfig
    setup_instructions = "People write to this address."
    dialect = Dialect(
        limit=10_000_000,
        size=characters,
        syntax=html_syntax(_TEMPLATES),
        schemes=("http:", "https:", "mailto:", "tel:"),
    )
    needs_reply_context = reports_failures = True

    def setup_text(self, site: str) -> str:
        return str(self.bot.config.get("address", ""))

    async def run_connection(self, ingress: Ingress) -> None:
        from bots.adapters.email.imap import open_mailbox
        from bots.adapters.email.listener import Listener

        open_folder = partial(open_mailbox, folder=self.bot.config["folder"])
        with closing(await with_server(self.bot.config, "imap", open_folder)) as mailbox:
            checking = asyncio.create_task(self._check_smtp(ingress))
            try:
                await Listener(self.bot, mailbox, ingress).listen()
            finally:
                checking.cancel()
                await asyncio.gather(checking, return_exceptions=True)

    async def send(self, message: Outbound) -> None:
        """Send the text and the files as one mail, to the chat's `From` and never to `Reply-To`."""
        from bots.adapters.email.outgoing import compose, submit

        config, recipient = self.bot.config, parse_chat_id(message.chat.id)[1]
        if not is_address(recipient):
            raise SendFailed("The chat's id is not an e-mail address.", retryable=False)
        parts = await self._split(message, message.text)
        files = [(each.name, await each.read()) for each in message.files]
        name, address = config["from_name"] or self.bot.name, config["address"]
        message_id, content = await in_bulk_thread(
            self.bot.workspace_id, compose, message, parts, files, name, address
        )
        await with_server(
            config, "smtp", partial(submit, address=address, mail=(recipient, content))
        )
        message.progress.record_part(message_id)

    async def post(self, chat: Chat, part: Part, sending: SendOptions) -> str:
        raise SendFailed("A mail is not sent in parts.", retryable=False)

    async def post_file(self, chat: Chat, file: OutboundFile, sending: SendOptions) -> None:
        raise SendFailed("A file is sent only as part of a mail.", retryable=False)

    async def resolve_file(self, reference: str) -> Download:
        if not reference:
            raise SendFailed("The file is empty.", retryable=False)
        return Download("", content=await asyncio.to_thread(b64decode, reference))

    async def _check_smtp(self, ingress: Ingress) -> None:
        """Report a wrong SMTP setting before the first reply. Mail is read in any case."""
        from bots.adapters.email.outgoing import submit

        config = self.bot.config
        try:
            await with_server(config, "smtp", partial(submit, address=config["address"]))
        except SendFailed as failure:
            await ingress.record_error(f"Replies cannot be sent. {failure}")
