"""Tries the settings that a refusal proposes, so that it offers only those which load the files."""

from collections.abc import Callable, Mapping
from typing import Any

from etl_sql.connectors.files.base import Refusal
from etl_sql.core.nodes import FileOptions

_MOST_STEPS = 4  # A file may need one setting for its title, one for its header, one for its totals, and so on.
_MOST_TRIALS = 10

# Loads the files with some options. Returns whether that found their rows, or raises the next refusal.
Attempt = Callable[[FileOptions], bool]
_Explained = dict[str, tuple[Any, str]]  # each setting's value, and what it means


def with_working_advice(refusal: Refusal, options: FileOptions, attempt: Attempt) -> Refusal:
    """Returns the refusal with the first of its proposals that works, or else with none."""
    search = _Search(attempt)
    if found := search.working_settings(refusal, options, _MOST_STEPS):
        settings = {key: value for key, (value, _) in found.items()}
        return search.earliest(refusal).offering((settings, "\n".join(meaning for _, meaning in found.values())))
    return search.dead_end or refusal


class _Search:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._trials = 0
        self._on_the_way: list[Refusal] = []
        self.dead_end: Refusal | None = None  # what no setting gets past, which is the true cause

    def working_settings(self, refusal: Refusal, options: FileOptions, steps: int) -> _Explained:
        for settings, meaning in refusal.proposals or ():
            # If rows have to be rejected once quotes are text, the quotes were in order.
            if options.quote == "none" and "on_bad_row" in settings and steps < _MOST_STEPS:
                continue
            self._trials += 1
            if self._trials > _MOST_TRIALS:
                break
            changed = _changed(options, settings)
            explained = {key: (value, "" if at else meaning) for at, (key, value) in enumerate(settings.items())}
            try:
                if self._attempt(changed):
                    return explained
            except Refusal as later:
                if later.is_final:
                    self.dead_end = self.dead_end or later
                elif steps > 1 and (more := self.working_settings(later, changed, steps - 1)):
                    self._on_the_way.append(later)
                    return explained | more
        return {}

    def earliest(self, refusal: Refusal) -> Refusal:
        """Returns whichever of the refusals that the working settings settle is about the earliest line."""
        same_file = [later for later in self._on_the_way if later.place.file == refusal.place.file and later.place.line]
        return min([refusal, *same_file], key=lambda each: each.place.line or 0)


def _changed(options: FileOptions, settings: Mapping[str, Any]) -> FileOptions:
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()
    }
    return options._replace(**values)
