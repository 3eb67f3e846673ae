"""The commands that take steps: `build`, `seed`, `run`, `test` and `export`."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from etl_sql.builder.command import perform
from etl_sql.builder.plan import Request
from etl_sql.builder.results import Result
from etl_sql.commands import options as given
from etl_sql.commands.options import WAIT_SECONDS, Folder, Options, words_of
from etl_sql.core.errors import EtlError, ProjectErrors
from etl_sql.project.loader import Project


def take_steps(command: str, kinds: Collection[str], project_dir: Folder, options: Options) -> Result:
    request = _request(command, kinds, project_dir, options)
    try:
        with given.loaded(project_dir, options, with_faults=True) as project:
            try:
                return _perform(project, request, options)
            finally:
                project.settings.cache.save()
    except EtlError as error:
        if error.is_in_project and not request.read_only:
            _record(request, project_dir, options, error)
        raise


def _request(command: str, kinds: Collection[str], project_dir: Folder, options: Options) -> Request:
    is_undo = options.get("undo") is not None
    if command != "build" and (is_undo or options.get("partial")):
        raise EtlError(f"Only `build` takes {'--undo' if is_undo else '--partial'}.")
    if is_undo and (options.get("partial") or options.get("defer") is not None):
        raise EtlError(f"--undo cannot be used with {'--partial' if options.get('partial') else '--defer'}.")
    return Request(
        command=command,
        kinds=kinds,
        full_refresh=options.get("full_refresh", False),
        adopt=words_of(options.get("adopt")),
        discard_unsent=words_of(options.get("discard_unsent")),
        partial=options.get("partial", False),
        undo=options.get("undo"),
        threads=max(options.get("threads") or min(max(os.cpu_count() or 2, 2), 8), 1),
        common_options=given.common_options(project_dir, options),
        own_options=given.own_options(options),
    )


def _perform(project: Project, request: Request, options: Options) -> Result:
    request = request._replace(
        select=given.selectors_of(project, options),
        exclude=given.exclusions_of(project, options),
        full_refresh=request.full_refresh or project.settings.full_refresh,
        defer=given.deferred_to(project, options),
    )
    is_whole = not (request.select or request.exclude)
    # Where a broken model's table is cannot be told for sure, and an undo must not miss it.
    if project.faults and ((is_whole and not request.partial) or request.undo is not None):
        errors = ProjectErrors(list(project.faults))
        if request.command == "build" and request.undo is None:
            errors.fix = "To build all that does not depend on an error, add --partial."
        raise errors
    result = perform(project, request, options.get("wait", WAIT_SECONDS), given.observer_of(options))
    if is_whole and not all(project.faults.values()):
        result.ok = False
        result.error = result.error or "The project has an error that belongs to no step."
    return result


def _record(request: Request, project_dir: Folder, options: Options, error: EtlError) -> None:
    """Enters a run that a mistake in the project has stopped, as far as the project still tells its database."""
    from etl_sql.builder.run_log import record_refusal
    from etl_sql.core.secrets import Secrets
    from etl_sql.project.loader import load_bare_project

    with suppress(EtlError, OSError):
        variables = options.get("vars") or {}
        project = load_bare_project(
            Path(project_dir), options.get("target"), variables, Secrets(), options.get("profiles_dir")
        )
        record_refusal(project, request.command, request.own_options, error)
