"""Starts a role with a safeguard taken out, to show that the drill notices."""

import os
import sys

import django

from config.cli import main


def remove_fence():
    """A lease is no longer checked: not by a write, nor by the poll that stops unwanted work."""
    from tenants.work import leases, stops

    def write(claim, only_if_wanted, **changes):
        claim.kind.objects.filter(id=claim.work_id).update(**changes)

    _replace(leases.Claim, "_write", write)
    _replace(stops, "find_unwanted_claims", lambda *_: [])


def remove_sweeper():
    from tenants.work.sweeper import Sweeper

    _replace(Sweeper, "sweep_cell", lambda *_: None)


def _replace(owner, name, function):
    assert hasattr(owner, name), f"{owner} no longer has {name}"
    setattr(owner, name, function)


REMOVALS = {"fence": remove_fence, "sweeper": remove_sweeper}

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    django.setup()
    REMOVALS[sys.argv.pop(1)]()
    main()
