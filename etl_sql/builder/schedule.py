"""Runs jobs side by side, each after its inputs."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
_PATIENCE_SECONDS = 3


def run_in_order(
    inputs: Mapping[str, Sequence[str]],
    begin: Callable[[str], Callable[[], T] | T | None],
    finish: Callable[[str, T], None],
    threads: int,
    interrupt: Callable[[], None],
) -> None:
    """Does each key's job after those of its inputs, and hands its outcome to `finish`.

    `begin` and `finish` run on the calling thread. `begin` gives the job, or the outcome if there is no work.
    """
    order = TopologicalSorter(inputs)
    order.prepare()
    jobs: SimpleQueue[tuple[str, Callable[[], T]] | None] = SimpleQueue()
    outcomes: SimpleQueue[tuple[str, T | BaseException]] = SimpleQueue()
    workers: list[threading.Thread] = []
    stopping = threading.Event()

    def work() -> None:
        while (item := jobs.get()) and not stopping.is_set():
            key, job = item
            try:
                outcomes.put((key, job()))
            except BaseException as error:
                outcomes.put((key, error))

    try:
        while order.is_active():
            ready = order.get_ready()
            for key in ready:
                job = begin(key)
                if callable(job):
                    jobs.put((key, job))
                    if len(workers) < threads:
                        workers.append(threading.Thread(target=work, daemon=True))
                        workers[-1].start()
                    continue
                if job is not None:
                    finish(key, job)
                order.done(key)
            if not ready:
                key, outcome = outcomes.get()
                if isinstance(outcome, BaseException):
                    raise outcome
                finish(key, outcome)
                order.done(key)
    except BaseException:
        stopping.set()
        raise
    finally:
        for _ in workers:
            jobs.put(None)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for worker in workers:
            # One that is waiting for a server cannot be interrupted. It has nothing to lose, and is left behind.
            while worker.is_alive() and time.monotonic() < deadline:
                if stopping.is_set():
                    interrupt()  # again and again, since a worker may be between two statements
                worker.join(0.02)
