"""Waiting for whoever holds a database."""

import random
import time
from collections.abc import Callable

from etl_sql.core.errors import BUSY, EtlError


def take_turn(
    attempt: Callable[[], str | None], what: str, wait: float, on_wait: Callable[[str], None], pause: float = 0.05
) -> None:
    """`attempt` takes the lock, or else says who has it."""
    deadline, is_told = time.monotonic() + wait, False
    while (holder := attempt()) is not None:
        if time.monotonic() >= deadline:
            fix = "Close it there or let it finish, or wait longer with --wait SECONDS."
            raise EtlError(f"{what} is still held by {holder} after {wait:g} s.", fix=fix, exit_code=BUSY)
        if not is_told:
            on_wait(f"{what} is held by {holder}. Waiting up to {wait:g} s.")
            is_told = True
        time.sleep(pause * random.uniform(0.2, 1))  # so that two that collide do not collide again
