"""Tries the settings that a refusal proposes, so that it offers only those which load the files."""

from collections.abc import Callable, Mapping
from typing import Any

from etl_sql.connectors.files.base import Choice, Refusal
from etl_sql.core.nodes import FileOptions

_MOST_STEPS = 4  # A file may need one setting for its title, one for its header, one for its totals, and so on.
_MOST_TRIALS = 10

# Loads the files with some options. Returns whether that found their rows, or raises the next refusal.
Attempt = Callable[[FileOptions], bool]


def with_working_advice(refusal: Refusal, options: FileOptions, attempt: Attempt) -> Refusal:
    """Returns the refusal with the first of its proposals that works, or else with none."""
    search = _Search(attempt)
    if choice := search.working_choice(refusal, options, _MOST_STEPS):
        return search.earliest(refusal).offering(choice)
    return search.dead_end or refusal


class _Search:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._trials = 0
        self._on_the_way: list[Refusal] = []
        self.dead_end: Refusal | None = None  # what no setting gets past, which is the true cause

    def working_choice(self, refusal: Refusal, options: FileOptions, steps: int) -> Choice | None:
        for settings, meaning in refusal.proposals or ():
            self._trials += 1
            if self._trials > _MOST_TRIALS:
                return None
            changed = _changed(options, settings)
            try:
                if self._attempt(changed):
                    return settings, meaning
            except Refusal as later:
                if later.is_final:
                    self.dead_end = self.dead_end or later
                elif steps > 1 and (more := self.working_choice(later, changed, steps - 1)):
                    self._on_the_way.append(later)
                    meanings = [more[1]] if settings.keys() <= more[0].keys() else [meaning, more[1]]
                    return {**settings, **more[0]}, "; ".join(meanings)
        return None

    def earliest(self, refusal: Refusal) -> Refusal:
        """Returns whichever of the refusals that the working settings settle is about the earliest line."""
        same_file = [later for later in self._on_the_way if later.place.file == refusal.place.file and later.place.line]
        return min([refusal, *same_file], key=lambda each: each.place.line or 0)


def _changed(options: FileOptions, settings: Mapping[str, Any]) -> FileOptions:
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()
    }
    return options._replace(**values)
