"""Load and call the tools of one attempt. An error in a call is returned to the model as text."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

from tenants.errors import Fenced, Refusal
from tenants.jobs.event_loop import in_unit
from tenants.jobs.supervision import CRASHES
from tenants.lib.text import sanitize_for_postgres
from toolbox.builtin.files import FILE_TOOLS
from toolbox.http_tools.client import as_tool
from toolbox.http_tools.schema import describe_error
from toolbox.mcp.servers import CachedServer, ToolListing, probe
from toolbox.models import HttpTool, McpServer
from toolbox.naming import name_for_model
from toolbox.protocol import (
    MAX_SCHEMA_LENGTH,
    Call,
    Caller,
    Tool,
    ToolError,
    derive,
    truncate_result,
)
from toolbox.registry import TOOLS, is_tool_name
from toolbox.scratch import manager

CALL_SECONDS = 60
MAX_TOOLS = 128  # OpenAI's API accepts no more than this.

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    failed: bool = False


class Toolbox:
    def __init__(self, caller: Caller | None) -> None:
        self.tools: list[Tool] = []
        """The available tools, under the names that the model sees."""
        self.problems: list[str] = []
        """For each configured tool that is not available, the reason."""
        self._caller = caller
        self._by_model_name: dict[str, Tool] = {}

    def configured_name(self, model_name: str) -> str:
        """Return a tool's configured name, such as `SERVER/TOOL`. An unknown name is unchanged."""
        tool = self._by_model_name.get(model_name)
        return tool.name if tool else model_name

    async def call(self, model_name: str, arguments_json: str) -> ToolResult:
        """Run a tool and return its result or error. Only `Fenced` and cancellation are raised."""
        failed = True
        try:
            text, failed = _clean_result(await self._run(model_name, arguments_json)), False
        except Fenced:
            raise
        except (ToolError, Refusal) as error:
            text = _clean_result(str(error))
        except CRASHES:
            logger.exception("The tool %s crashed", model_name)
            text = "The tool failed unexpectedly."
        return ToolResult(text, failed)

    async def _run(self, model_name: str, arguments_json: str) -> str:
        if self._caller is None or (tool := self._by_model_name.get(model_name)) is None:
            choices = ", ".join(self._by_model_name) or "none"
            raise ToolError(f"There is no tool {model_name[:100]!r}. The tools are: {choices}.")
        arguments = _parse_arguments(arguments_json)
        # A tenant's schema could hang the worker. An HTTP tool checks its own, under limits.
        if tool.name in TOOLS:
            _validate(arguments, tool.parameters)
        if self._caller.simulate and (simulated := self._caller.simulate(tool, arguments)):
            return simulated
        try:
            async with (
                asyncio.timeout(CALL_SECONDS) as deadline,
                manager.holder.directory_for(self._caller) as directory,
            ):
                return await tool.run(Call(arguments, self._caller, directory))
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(
                f"The tool did not finish in {CALL_SECONDS} seconds. It may have had an effect."
            ) from None

    def _add_local(self, name: str, http_tools: dict[str, HttpTool]) -> None:
        if name not in TOOLS and name in http_tools:
            self._add(as_tool(http_tools[name]))
        elif name not in TOOLS:
            self._add_problem(f"The tool “{name}” is not installed.")
        elif TOOLS[name] in FILE_TOOLS and manager.holder.base is None:
            self._add_problem(f"The tool “{name}” is disabled: MANYROOM_SCRATCH_DIR is empty.")
        else:
            self._add(replace(TOOLS[name], name=name))

    def _add_remote(self, name: str, listings: dict[str, ToolListing]) -> None:
        server, _, wanted = name.partition("/")
        if (listing := listings.get(server)) is None:
            self._add_problem(f"This workspace has no MCP server “{server}”.")
            return
        tools = [tool for tool in listing.tools if wanted == "*" or tool.name == name]
        if not tools:
            self._add_problem(listing.error or f"The MCP server “{server}” has no tool “{wanted}”.")
        for tool in tools:
            if not is_tool_name(tool.name.partition("/")[2]):
                self._add_problem(f"A tool of the MCP server “{server}” has an unusable name.")
            elif len(derive(json.dumps, tool.parameters)) > MAX_SCHEMA_LENGTH:
                self._add_problem(
                    f"The schema of “{tool.name}” is over {MAX_SCHEMA_LENGTH:,} characters."
                )
            else:
                self._add(tool)

    def _add(self, tool: Tool) -> None:
        model_name = name_for_model(tool.name)
        if other := self._by_model_name.get(model_name):
            if other.name != tool.name:
                self._add_problem(
                    f"“{tool.name}” is left out: its name clashes with “{other.name}”."
                )
        elif len(self.tools) == MAX_TOOLS:
            self._add_problem(f"Only the first {MAX_TOOLS} tools are offered.")
        else:
            self._by_model_name[model_name] = tool
            self.tools.append(replace(tool, name=model_name))

    def _add_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


@asynccontextmanager
async def open_toolbox(names: list[str], caller: Caller) -> AsyncIterator[Toolbox]:
    """Yield a toolbox with those of the named tools that are available, for one attempt's run."""
    toolbox = Toolbox(caller)
    remote = [name for name in names if "/" in name and name not in TOOLS]
    http_tools = {}
    if _http_tool_names(names):
        http_tools = await in_unit(caller.claim.context, lambda: load_http_tools(names))
    for name in names:
        if name not in remote:
            toolbox._add_local(name, http_tools)
    async with AsyncExitStack() as stack:
        if remote:
            listings = await _list_remote_tools(
                {name.partition("/")[0] for name in remote}, caller, stack
            )
            for name in remote:
                toolbox._add_remote(name, listings)
        yield toolbox


def load_http_tools(names: Iterable[str]) -> dict[str, HttpTool]:
    """Return the HTTP tools among `names`. The caller must be in a unit of work."""
    return {tool.name: tool for tool in HttpTool.objects.filter(name__in=_http_tool_names(names))}


def _http_tool_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if "/" not in name and name not in TOOLS]


async def list_tools(
    names: list[str], servers: list[McpServer], http_tools: dict[str, HttpTool]
) -> tuple[list[Tool], list[str]]:
    """Return the tools that a model would be offered, and the problems, without any attempt."""
    toolbox, found = Toolbox(None), await asyncio.gather(*map(probe, servers))
    listings = {server.name: listing for server, listing in zip(servers, found, strict=True)}
    for name in names:
        if "/" in name and name not in TOOLS:
            toolbox._add_remote(name, listings)
        else:
            toolbox._add_local(name, http_tools)
    return toolbox.tools, toolbox.problems


async def _list_remote_tools(
    names: set[str], caller: Caller, stack: AsyncExitStack
) -> dict[str, ToolListing]:
    servers: list[McpServer] = await in_unit(
        caller.claim.context, lambda: list(McpServer.objects.filter(name__in=names))
    )
    connections = [CachedServer(server) for server in servers]
    stack.push_async_callback(lambda: asyncio.gather(*(each.close() for each in connections)))
    listings = await asyncio.gather(*(each.listing() for each in connections))
    return {server.name: listing for server, listing in zip(servers, listings, strict=True)}


def _parse_arguments(arguments_json: str) -> dict[str, Any]:
    try:
        arguments = json.loads(arguments_json.strip() or "{}")
        # Python's parser accepts NaN and lone surrogates, which files and servers would reject.
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments


def _validate(arguments: dict[str, Any], schema: dict[str, Any]) -> None:
    validator = validator_for(schema, Draft202012Validator)(schema)
    if error := best_match(validator.iter_errors(arguments)):
        raise ToolError(f"The arguments are not valid: {describe_error(error)}")


def _clean_result(text: str) -> str:
    return sanitize_for_postgres(truncate_result(text))
