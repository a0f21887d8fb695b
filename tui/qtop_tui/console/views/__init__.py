"""One module for each tab. A view is imported when it is first opened."""

from importlib import import_module
from typing import Any

from qtop_tui.console.views.base import View

TABS = ("workers", "queues", "jobs", "failures", "alerts", "tasks")


def view_class(tab: str) -> type[View[Any]]:
    found: type[View[Any]] = getattr(import_module(f"{__name__}.{tab}"), f"{tab.title()}View")
    return found
