"""Tasks for workers that run many jobs at once. Like `tasks`, they write to the journal."""

import asyncio
import ctypes
import functools
import gc
import multiprocessing
import os
import subprocess
import threading
import time
from pathlib import Path

import qtop
from qtop import Engine
from tests.support.tasks import mark, wait_for

_open_gates, _barriers = {}, {}
_left, _threads = [], []


async def opened(gate):
    """One watcher for each gate, however many jobs wait for it."""

    async def watch():
        while not Path(os.environ["JOURNAL"]).with_name(gate).exists():
            await asyncio.sleep(0.02)

    if gate not in _open_gates:
        _open_gates[gate] = asyncio.Task(watch())
    await asyncio.shield(_open_gates[gate])


async def waits(name, gate="go"):
    mark("waiting", name, gate)
    try:
        await opened(gate)
    except asyncio.CancelledError:
        mark("cleaned", name, "up")
        raise


async def talks(name, password):
    print("before", name, password, end=" ")
    qtop.current_job().progress(3, 10, name)
    await opened("go")
    print("after", name)


def talks_plainly(name, password):
    print("before", name, password, end=" ")
    qtop.current_job().progress(3, 10, name)
    wait_for("go")
    subprocess.run(["echo", "after", name], check=True)


async def blocks(seconds):
    mark("start", "blocker", os.getpid())
    time.sleep(seconds)


async def delegates(name):
    def work():
        mark("start", name, os.getpid())
        wait_for("go")
        mark("end", name, os.getpid())

    await asyncio.to_thread(work)


async def groups(how):
    async def raises():
        raise qtop.Retry(300) if how == "retry" else qtop.Fail("no")

    async with asyncio.TaskGroup() as group:
        group.create_task(raises())


async def cleans_up_slowly():
    mark("start", "slow", os.getpid())
    try:
        await opened("never")
    finally:
        await opened("go")
        mark("cleaned", "slow", "up")


_UNCHECKED = 'trap "echo bye; sleep 0.1; echo cleaned step up >> $JOURNAL; exit 1" TERM; '
_UNCHECKED += "echo start step $$ >> $JOURNAL; while :; do sleep 0.05; done"


def takes_two_steps():
    subprocess.run(["sh", "-c", _UNCHECKED], capture_output=True)
    mark("second", "step", "ran")


async def awaits_two_steps():
    program = await asyncio.create_subprocess_exec("sh", "-c", _UNCHECKED)
    mark("start", "awaiting", os.getpid())
    await program.wait()
    mark("second", "step", "ran")


def delegates_two_steps():
    asyncio.run(asyncio.to_thread(takes_two_steps))


async def blocks_on_two_steps():
    script = "trap 'sleep 0.8; echo cleaned blocker up >> $JOURNAL; exit 1' TERM; "
    subprocess.run(["sh", "-c", script + "echo start blocker $$ >> $JOURNAL; while :; do sleep 0.05; done"])
    mark("second", "step", "ran")


async def cleans_up_in_steps():
    async def child():
        try:
            mark("start", "child", os.getpid())
            await opened("never")
        finally:
            await asyncio.to_thread(subprocess.run, ["true"])
            mark("cleaned", "child", "up")

    await asyncio.gather(opened("never"), child())


async def blocks_in_a_child():
    await asyncio.gather(blocks(300), return_exceptions=True)
    mark("second", "step", "ran")


async def blocks_until(gate):
    mark("start", "blocker", os.getpid())
    wait_for(gate)


async def awaits_a_script(script):
    await (await asyncio.create_subprocess_exec("sh", "-c", script)).wait()


def forks():
    process = multiprocessing.get_context("fork").Process(target=wait_for, args=["never"])
    process.start()
    mark("start", "fork", process.pid)
    process.join()


async def meets(parties):
    await asyncio.to_thread(_barriers.setdefault(parties, threading.Barrier(parties)).wait)


def prints_from_a_thread(password):
    (thread := threading.Thread(target=print, args=["thread says", password])).start()
    thread.join()


def hangs():
    mark("start", "hanger", os.getpid())
    ctypes.CDLL(None).sleep(300)
    ctypes.CDLL(None).sleep(300)


async def crashes(gate="crash"):
    await opened(gate)
    os._exit(3)


def runs_a_script(name, script, setup=":"):
    subprocess.run(["sh", "-c", f'{setup}; echo "child {name} $$" >> "$JOURNAL"; {script}'], check=True)


async def gathers():
    async def fails():
        raise ValueError("one of two")

    async def hands_over():
        try:
            await opened("never")
        finally:
            _left.append(asyncio.create_task(waits("successor", "never")))

    await asyncio.gather(waits("sibling", "never"), hands_over(), fails())


async def leaves_work(password):
    """Each part fails once `collects` has begun, and nobody looks at its exception."""

    def fail(where):
        raise ValueError(f"{where} says {password}")

    def in_thread(where):
        wait_for("collecting")
        fail(where)

    async def in_task():
        await opened("collecting")
        print("task prints", password)
        await asyncio.to_thread(print, "its thread prints", password)
        asyncio.get_running_loop().call_soon(fail, "callback")
        fail("task")

    _threads.append(threading.Thread(target=in_thread, args=["thread"]))
    _threads[-1].start()
    _left.append(asyncio.create_task(in_task()))
    _left.append(asyncio.get_running_loop().run_in_executor(None, in_thread, "executor"))


async def collects():
    Path(os.environ["JOURNAL"]).with_name("collecting").touch()
    await asyncio.wait(_left)
    await asyncio.to_thread(_threads.pop().join)
    _left.clear()
    gc.collect()


async def leaves_a_program(password):
    async def later():
        await opened("collecting")
        await asyncio.to_thread(subprocess.run, ["echo", "program says", password])

    _left.append(asyncio.create_task(later()))


def hiding(function):
    return functools.wraps(function)(lambda *args: function(*args))


def define(engine):
    for function in (waits, talks, talks_plainly, blocks, groups, cleans_up_slowly, runs_a_script):
        engine.task(name=function.__name__, retry_delay=300)(function)
    for function in (takes_two_steps, awaits_two_steps, forks, meets, prints_from_a_thread):
        engine.task(name=function.__name__)(function)
    for function in (blocks_on_two_steps, blocks_in_a_child, blocks_until, delegates_two_steps):
        engine.task(name=function.__name__)(function)
    for function in (cleans_up_in_steps, leaves_work, leaves_a_program, collects):
        engine.task(name=function.__name__)(function)
    for function in (awaits_two_steps, blocks_on_two_steps):
        engine.task(name=f"hidden_{function.__name__}")(hiding(function))
    engine.task(name="awaits_a_script", lock="script", kill_after=2)(awaits_a_script)
    engine.task(name="hidden_impatient", retries=0, timeout=0.3)(hiding(waits))
    quick = {"retries": 0, "timeout": 1, "kill_after": 0.5}
    engine.task(name="impatient", timeout=1, retries=1, kill_after=0.1)(waits)
    engine.task(name="blocks_too_long", **quick)(blocks)
    engine.task(name="hangs", **quick)(hangs)
    engine.task(name="crashes", retries=1)(crashes)
    engine.task(name="gathers", retries=0)(gathers)
    engine.task(name="hidden", retries=0)(hiding(waits))
    engine.task(name="locked_script", lock="script", kill_after=0.5)(runs_a_script)
    engine.task(name="delegates", lock="thread")(delegates)
    engine.task(name="once_only", retries=0)(waits)
    return engine


if Engine.inherited:
    engine = define(Engine())
