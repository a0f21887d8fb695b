"""`qtop history`: what happened, in charts or as JSON rows."""

import time

import click

from qtop.config import Settings
from qtop.errors import Unavailable
from qtop.model import HistoryFilter
from qtop.monitor import Monitor
from qtop.targets import Target
from qtop.text import clean
from qtop.times import parse_range
from qtop_tui.cli.options import as_json, with_target
from qtop_tui.cli.output import print_json

_DEFAULT_S = 6 * 3600


@click.command()
@click.option("--queue", metavar="QUEUE", help="Only this queue.")
@click.option("--task", metavar="TASK", help="Only this task.")
@click.option("--since", metavar="TIME", help="An age such as 2d, or a time such as 02:30.  [default: 6h]")
@click.option("--until", metavar="TIME", help="Likewise.  [default: now]")
@as_json
@with_target
def history(
    target: Target,
    settings: Settings,
    queue: str | None,
    task: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
) -> None:
    """Chart the backlog, flow, failures, waits, run times and workers."""
    start, end = parse_range(since, until)
    wanted = HistoryFilter(
        queue=queue, task=task, since=(end or time.time()) - _DEFAULT_S if start is None else start, until=end
    )
    with Monitor(target, settings, records=True) as monitor:
        _record_the_present(monitor)
        if as_json:
            print_json(monitor.past.history(wanted).rows)
        else:
            from qtop_tui.cli.charts import print_charts

            print_charts(monitor, wanted, fits_to_records=start is None)


def _record_the_present(monitor: Monitor) -> None:
    """The history of an attached system is kept here, and matters most while that system is down."""
    try:
        snapshot = monitor.poll(is_brief=True)
    except Unavailable as error:
        click.echo(clean(f"Note: {error}"), err=True)
    else:
        if not snapshot.store_exists:
            click.echo(clean(f"Note: {snapshot.message}"), err=True)
