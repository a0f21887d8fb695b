"""The app that `qtop work --django` loads: it sets Django up, and finds the project's tasks."""

import sys
from importlib import import_module

import django
from django.conf import settings
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from qtop import Engine
from qtop.errors import BadInput, require_names


def _load() -> Engine:
    if django.VERSION < (6,):
        raise BadInput(f"Django's tasks API came with version 6, and this is {django.get_version()}.")
    django.setup()
    from django.tasks import Task, task_backends

    from qtop.django.backend import Backend

    autodiscover_modules("tasks")
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)  # Whatever the views can enqueue is then imported.
    backends = {each.alias: each for each in task_backends.all() if isinstance(each, Backend)}
    if len({id(each.engine) for each in backends.values()}) != 1:
        raise BadInput("TASKS must have a backend of qtop.django.Backend, and all of those the same target.")
    first = next(iter(backends.values()))
    for module in list(sys.modules.values()):
        for value in list(getattr(module, "__dict__", {}).values()):
            if issubclass(type(value), Task):  # `isinstance` would evaluate every lazy object.
                backends.get(value.backend, first).register(value)
    for backend in backends.values():
        require_names("task", backend.options.get("tasks", {}), first.engine.tasks)
        first.engine.queues |= backend.queues
    connections.close_all()
    return first.engine


engine = _load()
