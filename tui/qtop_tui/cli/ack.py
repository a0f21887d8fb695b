"""qtop ack."""

import click

from qtop.actions import operator
from qtop.config import Settings
from qtop.durations import parse_duration
from qtop.errors import BadInput, NotFound, QtopError, outcome_of
from qtop.fleet import Fleet
from qtop.model import RULES, UNREACHABLE, AckRequest, Alert
from qtop.monitor import Monitor
from qtop.notify.unreachable import acknowledge_unreachable
from qtop.targets import Target
from qtop.text import clean
from qtop_tui.cli.options import with_target

_TIMEOUT_S = 10


@click.command()
@click.argument("rule", metavar="RULE", type=click.Choice([*RULES, UNREACHABLE], case_sensitive=False))
@click.option("--queue", metavar="QUEUE", help="Only this queue's alert. By default, all of the rule's.")
@click.option("--for", "length", default="4h", metavar="DURATION", help="How long; 0 withdraws it. [4h]")
@with_target
def ack(target: Target, settings: Settings, rule: str, queue: str | None, length: str) -> None:
    """Keep an alert out of the headline, check and notifications.

    That lasts for the time given, until the alert ends or turns critical, or for dead_jobs until another
    job dies.
    """
    if queue is not None and not queue.strip():
        raise BadInput("--queue is empty. Leave it out, or give it a value.")
    request = AckRequest(rule, queue, parse_duration(length))
    done = f"Acknowledged {request.term}" if request.for_s else "No longer acknowledged"
    if rule == UNREACHABLE:
        acknowledge_unreachable(target, request.for_s, operator())
        click.echo(clean(f"{done}, for this user's qtop watch: {target.name} being unreachable"))
        return
    outcomes: list[list[Alert] | QtopError] = []

    def acknowledge(monitor: Monitor) -> list[Alert]:
        monitor.require_acknowledge()
        monitor.settled_poll(_TIMEOUT_S, is_brief=True)  # Some alerts show only once two polls are compared.
        return monitor.acknowledge(request)

    # The target may hold several systems.
    place = Monitor(target, settings, records=True)
    Fleet([place], lambda monitor: outcomes.append(outcome_of(lambda: acknowledge(monitor)))).wait()
    alerts = [alert for each in outcomes if isinstance(each, list) for alert in each]
    for alert in alerts:
        click.echo(clean(f"{done}: {alert.message}"))
    for fault in outcomes:
        if isinstance(fault, QtopError) and not (alerts and isinstance(fault, NotFound)):
            raise fault
