"""Measure a real deployment, from a bot's message to its reply at the callback.

The model streams 20 tokens, at once or, in `burst`, over 5 s. Each scenario has sessions of its
own, warmed to a history of 10 messages (2 in `burst`). That grows by 2 with each reply, up to
what a prompt may hold, and the History column gives its mean in the measured prompts.

With --against, each scenario and study also runs on another checkout, in alternating rounds, and
the report gives this checkout's figures as a ratio of the other's.

A reply that is wrong, missing or repeated ends the run with status 1. A missed budget does not.
"""

import argparse
import asyncio
import io
import json
import os
import sys
import time
from contextlib import redirect_stdout
from functools import partial

from config.runtime.startup import raise_open_file_limit
from tests.bench.comparison import alternate, checkout_of, deployment_of
from tests.bench.prepared import measure_prepared
from tests.bench.processes import memory_megabytes
from tests.bench.report import render, render_comparison
from tests.bench.scenarios import BUDGETS, SCENARIOS, measure_as_row, measure_each
from tests.bench.statements import restart_with_counting
from tests.bench.studies import idle, neighbours, overload, peer, real_reply, schedules, stalled
from tests.bench.studies.first_run import measure_first_run
from tests.bench.studies.long_sessions import measure_long_sessions
from tests.bench.studies.million import measure_million
from tests.bench.studies.soak import measure_soak
from tests.bench.studies.sockets import measure_sockets
from tests.bench.studies.tenancy import measure_flood, measure_many_workspaces
from tests.support.deployment import Deployment

IDLE_SECONDS = 2
# Each study is a comparison that returns the rows of its own table.
STUDIES = {
    "peer": peer.measure_peer,
    "prepared": measure_prepared,
    "real": real_reply.measure_real_reply,
    "sockets": measure_sockets,
    "idle-sockets": idle.measure_idle_sockets,
    "idle-bots": idle.measure_idle_bots,
    "long": measure_long_sessions,
    "flood": measure_flood,
    "neighbours": neighbours.measure_neighbours,
    "overload": overload.measure_overload,
    "stalled": stalled.measure_stalled,
    "schedules": schedules.measure_schedules,
    "many": measure_many_workspaces,
    "million": measure_million,
    "soak": measure_soak,
    "first-run": measure_first_run,
}
LENGTHY = ("prepared", "million", "soak", "first-run", "schedules")
BY_DEFAULT = [name for name in (*SCENARIOS, *STUDIES) if name not in LENGTHY]


def main():
    options = _parse_arguments()
    log = io.StringIO()  # A deployment prints its log when it stops.
    run, show = (_compare, render_comparison) if options.against else (_run, render)
    try:
        with redirect_stdout(log), Deployment() as deployment:
            results = run(deployment, options.only or BY_DEFAULT, options)
    except Exception:
        print(log.getvalue(), file=sys.stderr)
        raise
    if not options.statements:
        for scenario in results.get("scenarios", ()):
            del scenario["by_statement"]
    print(json.dumps(results, indent=2) if options.json else show(results))


def _parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seconds", type=float, default=5, help="for each scenario but `burst` (default: 5)")
    add(
        "--only",
        choices=[*SCENARIOS, *STUDIES],
        action="append",
        help=f"may be repeated (default: all but {', '.join(LENGTHY)})",
    )
    add("--minutes", type=float, default=20, help="for `soak` (default: 20)")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--statements", action="store_true", help="list the SQL, with its calls and mean time")
    add("--against", metavar="CHECKOUT", help="compare with this folder or git revision")
    add("--rounds", type=int, default=3, help="for a comparison (default: 3)")
    real_reply.add_arguments(parser)
    neighbours.add_arguments(parser)
    idle.add_arguments(parser)
    overload.add_arguments(parser)
    stalled.add_arguments(parser)
    schedules.add_arguments(parser)
    peer.add_arguments(parser)
    options = parser.parse_args()
    if not 0 < options.seconds <= 3600:
        parser.error("--seconds must be above 0, and at most 3600")
    if min(options.rounds, options.at_once) < 1:
        parser.error("--rounds and --at-once must be at least 1")
    if options.workspaces is not None and options.workspaces < 1:
        parser.error("--workspaces must be at least 1")
    if options.against and options.statements:
        parser.error("--statements lists one checkout's SQL, so leave out --against")
    if options.against and "prepared" in (options.only or ()):
        parser.error("`prepared` is a comparison already, so leave out --against")
    return options


def _compare(ours, names, options):
    studies = {name: partial(measure_as_row, name) for name in SCENARIOS} | STUDIES
    with checkout_of(options.against) as checkout, deployment_of(checkout) as theirs:
        for deployment in (ours, theirs):
            restart_with_counting(deployment)
        _raise_file_limit()
        comparisons = {name: alternate(studies[name], ours, theirs, options) for name in names}
    return {"against": options.against, "rounds": options.rounds, "comparisons": comparisons}


def _raise_file_limit():
    # The driver needs three sockets for each session. A running deployment keeps its own limit.
    raise_open_file_limit()


def _run(deployment, names, options):
    warm_start = restart_with_counting(deployment)
    time.sleep(IDLE_SECONDS)
    idle_memory = memory_megabytes(deployment)
    _raise_file_limit()
    return {
        "cores": len(os.sched_getaffinity(0)),
        "warm_start_seconds": warm_start,
        "idle_memory_mb": idle_memory,
        "budgets": BUDGETS,
        "scenarios": asyncio.run(
            measure_each(deployment, [name for name in SCENARIOS if name in names], options.seconds)
        ),
        "studies": {
            name: study(deployment, options) for name, study in STUDIES.items() if name in names
        },
    }


if __name__ == "__main__":
    main()
