"""Arguments and results follow their annotations. `engine.testing()` runs these, and is tested with them."""

import asyncio
import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

import qtop
from qtop import Engine, QtopError


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


@dataclass
class Line:
    sku: UUID
    price: Decimal
    notes: dict[str, Any] = field(default_factory=dict)


class Point(msgspec.Struct):
    at: datetime


class Customer(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    full_name: str = pydantic.Field(alias="fullName")
    token: pydantic.SecretStr | None = None
    role: str = pydantic.Field("user", exclude=True)


class Patch(pydantic.BaseModel):
    name: str | None = pydantic.Field(None, validation_alias="n")
    age: int | None = None


@dataclass
class Visit:
    patch: Patch


NOW = datetime(2027, 1, 2, 3, 4, 5, 6, UTC)


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path / "real.db")


@pytest.fixture
def queue(engine, tmp_path):
    with engine.testing() as jobs:
        yield jobs
    assert not (tmp_path / "real.db").exists()


def echoing(engine, hint):
    def echo(value):
        echo.got = value
        return value

    echo.__annotations__ = {"value": hint, "return": hint}
    return engine.task(result=True)(echo)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (UUID, uuid4()),
        ("datetime", NOW),
        (date | None, NOW.date()),
        (date | None, None),
        (timedelta, timedelta(hours=1.5)),
        (Decimal, Decimal("1.10")),
        (Colour, Colour.RED),
        (Level, Level.HIGH),
        (bytes, b"\xff\0"),
        (float, 2),
        (tuple[int, UUID], (1, uuid4())),
        (set[int], {1, 2}),
        (dict[int, date], {1: NOW.date()}),
        (list[Line], [Line(uuid4(), Decimal("9.99"), {"a": [1]})]),
        (Point, Point(NOW)),
        (list[Customer], [Customer(fullName="A")]),
        (Customer | Patch, Patch(n="a")),
        (Visit, Visit(Patch(age=1))),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
        ("OnlyForTypeCheckers", {"a": 1}),
    ],
)
def test_a_value_arrives_and_returns_as_it_was_sent(engine, queue, hint, value):
    echo = echoing(engine, hint)
    for job in (echo.enqueue(value), echo.enqueue(value=value), *echo.enqueue_many([(value,)])):
        queue.run()
        for got in (echo.function.got, engine.wait(job).result):
            assert got == value and type(got) is type(value)
    assert not isinstance(value, Patch) or got.model_fields_set == {"name"}


def test_the_hour_that_autumn_repeats(engine, queue):
    moment = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    echoing(engine, datetime).enqueue(moment)
    assert queue.jobs[0].args == ["2027-10-31T02:30:00+01:00"]


@pytest.mark.parametrize(
    ("hint", "value", "complaint"),
    [
        (int, "5", "Expected 'int', got 'str'"),
        (str, NOW, "would not arrive as it was sent"),
        (Literal["a"], "b", "Invalid enum value"),
        (dict[str, Any], {"at": NOW}, "would not arrive as it was sent"),
        (Line, Line(uuid4(), Decimal(1), {"id": uuid4()}), "would not arrive as it was sent"),
        (Line, {"price": "1"}, "missing required field 'sku'"),
        (Customer, {}, "fullName: Field required"),
        (Customer, Customer(fullName="A", token="s3cret"), "would not arrive as it was sent"),
        (Customer, Customer(fullName="A", role="admin"), "would not arrive as it was sent"),
        (pydantic.PositiveInt, -1, "greater than 0"),
        (float, float("nan"), "not a JSON number"),
        (Decimal, Decimal("sNaN"), "InvalidOperation"),
        (bytes, "\udc80", "surrogates not allowed"),
        pytest.param(Colour, "x" * 5000, "Invalid enum value 'x{,300}…", id="long"),
        (Any, NOW, "annotate it with one type that qtop can convert"),
    ],
)
def test_a_misfit_is_refused_at_enqueue(engine, queue, hint, value, complaint):
    echo = echoing(engine, hint)
    for enqueue in (echo.enqueue, lambda each: echo.enqueue_many([(each,)])):
        with pytest.raises(QtopError, match=complaint):
            enqueue(value)
    assert not queue.jobs


@pytest.mark.parametrize(
    "hint", [float, datetime, Decimal, Colour, Line, Customer, set[UUID], dict[int, bytes]]
)
def test_any_value_is_converted_or_refused(hint):
    types, cycle = echoing(Engine(), hint).types, []
    cycle.append(cycle)
    odd = [10**5000, float("nan"), "\udc80", "sNaN", "9" * 5000, datetime.min, object(), cycle, None, 1]
    for value in [*odd, *([each] for each in odd), *({"1": each} for each in odd)]:
        try:
            types.result_from_json(types.result_to_json(value))
        except QtopError as error:
            assert "does not fit" in str(error) and len(str(error)) < 400


def test_arguments_that_a_deploy_has_outgrown_fail_with_the_fields_name(engine, queue):
    echoing(engine, dict).enqueue({"price": "1"})
    engine.tasks["echo"].types.by_name.update(echoing(Engine(), Line).types.by_name)
    del engine.tasks["echo"].types.plain_types
    with pytest.raises(QtopError, match=r"argument 'value' of 'echo' does not fit .* field 'sku'"):
        queue.run()


def test_text_from_a_command_line_becomes_each_type(engine, queue):
    @engine.task
    def take(a: UUID, b: Level, c: Point, d: int | None, e: str, f: str = None):  # noqa: RUF013
        take.got = a, b, c, d, e, f

    engine.enqueue("take", str(key := uuid4()), "2", f'{{"at": "{NOW.isoformat()}"}}', "7", "7")
    queue.run()
    assert take.got == (key, Level.HIGH, Point(NOW), 7, "7", None)
    engine.enqueue("take", key, Level.HIGH, Point(NOW), None, "", None)
    queue.run()
    assert take.got == (key, Level.HIGH, Point(NOW), None, "", None)


def test_every_spelling_of_an_argument_gives_one_lock(engine, queue):
    @engine.task(lock="c:{customer}:{kind}")
    def sync(customer: UUID, kind=Colour.RED):
        pass

    key = UUID(int=2**127 - 1)
    (
        sync.enqueue(key),
        sync.enqueue(customer=key.hex.upper(), kind="red"),
        engine.enqueue("sync", key.hex.upper()),
    )
    assert [job.lock for job in queue.jobs] == [f"c:{key}:red"] * 3


def test_a_test_sees_the_jobs_runs_them_in_order_and_gets_their_failure(engine, queue):
    ran = []

    @engine.around
    def traced(job):
        ran.append(f"<{job.task}")
        try:
            yield
        except KeyError:
            ran.append("swallowed")
        finally:
            ran.append(">")

    @engine.task(rate="1/h", on_success=["child 2"])
    async def parent():
        qtop.current_job().progress(1, 2)
        await child.aenqueue(1)
        child.schedule("1h", 0)

    @engine.task(rate="1/h")
    def child(number: int):
        ran.append({1: "one", 2: "two"}[number])

    async def from_async_code():
        job = await parent.using(delay="1d", connection=object()).aenqueue()
        assert [each.task for each in queue.jobs] == ["parent"]
        queue.run()
        return job

    assert engine.job(asyncio.run(from_async_code())).progress == {"done": 1, "total": 2, "message": None}
    assert ran == ["<parent", ">", "<child", "one", ">", "<child", "two", ">"]
    (later,) = queue.jobs
    with pytest.raises(KeyError):
        queue.run()
    assert engine.job(later.id).state == "dead" and "swallowed" in ran
    with pytest.raises(QtopError, match="No job is running"):
        qtop.current_job()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"lock": "customer:{custmer}"}, "no argument named 'custmer'. Did you mean 'customer'"),
        ({"rate": "10"}, "rate: '10' is not a rate"),
        ({"rate": "0/s"}, "is not a rate"),
        ({"backoff": 0.5}, "backoff must be a number from 1 to 100"),
        ({"aliases": ["taken"]}, "Two tasks are named 'taken'"),
    ],
)
def test_bad_options(engine, options, complaint):
    engine.task(name="taken")(lambda: None)
    with pytest.raises(QtopError, match=complaint):
        engine.task(name="sync", **options)(lambda customer: None)
