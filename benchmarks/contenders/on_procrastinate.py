import psycopg
from procrastinate import App, PsycopgConnector

from benchmarks.contenders import ADDRESS
from benchmarks.contenders.stopwatch import Stopwatch

_CONCURRENCY = 32

app = App(connector=PsycopgConnector(conninfo=ADDRESS)).open()
stopwatch = Stopwatch()


@app.task(name="job")
async def job(call):
    stopwatch.job(*call)


def _first_value(sql):
    with psycopg.connect(ADDRESS) as connection:
        return connection.execute(sql).fetchone()[0]


if not _first_value("SELECT to_regclass('procrastinate_jobs')"):
    app.schema_manager.apply_schema()


def enqueue_each(calls):
    for call in calls:
        job.defer(call=call)


def enqueue_many(calls):
    job.batch_defer(*({"call": call} for call in calls))


def waiting():
    return _first_value("SELECT count(*) FROM procrastinate_jobs WHERE status != 'succeeded'")


def work():
    app.run_worker(concurrency=_CONCURRENCY, wait=False)
