"""Makes queries and hooks of templates, each at the earliest time at which it can be rendered."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.hashing import digest
from etl_sql.core.hooks import Hook, Statement
from etl_sql.core.queries import Database, Query
from etl_sql.project.linker import Linker, Origin
from etl_sql.project.marks import MARK, Rendered, Scope, as_rendered
from etl_sql.project.parser_process import parse_with
from etl_sql.project.templates import Templates
from etl_sql.project.works import Text, Work

if TYPE_CHECKING:
    from etl_sql.project.jinja.rendering import Connection

_PLAIN_SELECT = re.compile(r"(?i)\s*select\s[^;]*")  # It is known for one without loading sqlglot.
_PLACING = (
    "schema",
    "database",
    "target_schema",
    "target_database",
    "grants",
    "tags",
    "persist_docs",
    "pre_hook",
    "post_hook",
)
_SHAPE_THE_TEST = {"where", "store_failures", "dialect"}  # settings that change what its template gives


class Compiler:
    def __init__(self, templates: Templates, linker: Linker, problems: Problems) -> None:
        self.templates = templates
        self.linker = linker
        self._problems = problems

    def rendered(self, work: Work, scope: Scope) -> Rendered:
        """Returns the text of a template that has no step of its own in which to ask the database."""
        rendered = self._rendered(work, scope, self.templates.draft(work, scope))
        if rendered.get("is_late"):
            raise EtlError("Only a model, a test or a hook can ask the database.", work.place)
        return rendered

    def first_look(self, work: Work, scope: Scope) -> Rendered:
        """Returns a test's draft. Every table is known by now, so where it can be, that is its final text too."""
        with suppress(EtlError):  # A draft tells whether the test is switched off, and so may fail.
            final = self.templates.final(work, scope, self.linker.directory)
            if not final.get("is_late") and _SHAPE_THE_TEST.isdisjoint(final["config"]):
                return final
        return self.templates.draft(work, scope)

    def query(self, work: Work, scope: Scope, draft: Rendered | None = None, is_private: bool = False) -> Query:
        """What is found out about a private query is not cached."""
        draft = draft or self.templates.draft(work, scope)
        origin = _origin(work)
        rendered = self._rendered(work, scope, draft)
        if not rendered.get("is_late"):
            return self.linker.query({**rendered, "secret": rendered["secret"] or is_private}, origin, scope)
        looked_up = [*draft.get("looked_up", ()), *rendered.get("looked_up", ())]
        keys = self.inputs({**rendered, "looked_up": looked_up}, work, scope)
        if scope.is_incremental and scope.this:
            keys = (*keys, scope.this)
        return Query(
            text="",
            origin=origin,
            digest=self._digest(work, scope, rendered),
            tables=keys,
            dialect=self.linker.dialect_of(scope, origin),
            is_best_effort=scope.is_best_effort,
            late=partial(self._late_query, work, scope, rendered["refs"]),
            code=self._code(work, scope, rendered),
        )

    def inputs(self, draft: Rendered, work: Work, scope: Scope) -> tuple[str, ...]:
        """Returns the keys of the tables that a draft names, and of the seeds that it asks about."""
        keys = [self.linker.find(inside, _origin(work), scope.package).key for inside in draft["refs"]]
        looked_up = map(self.linker.key_of, draft.get("looked_up", ()))
        keys += [key for key in looked_up if key in self.linker.directory.loaded]
        return tuple(dict.fromkeys(filter(None, keys)))

    def hook(self, work: Text, scope: Scope, in_transaction: bool) -> Hook:
        draft = self.templates.draft(work, scope)
        # A hook that a macro wrote while its model was drafted has marks of its own.
        draft = {**draft, "refs": [*draft["refs"], *MARK.findall(work.content)]}
        keys = tuple(key for key in self.inputs(draft, work, scope) if key != scope.this)
        in_transaction = in_transaction and _unwrapped(draft["value"] or "")[1]
        render = partial(self._statements, work, scope, list(draft.get("environment", ())))
        code = self._code(work, scope, draft)
        texts = partial(self.templates.texts_of, work)
        return Hook(self._digest(work, scope, draft), work.place, keys, in_transaction, render, code, texts)

    def _rendered(self, work: Work, scope: Scope, draft: Rendered) -> Rendered:
        rendered = draft
        if "resolved" not in draft and (scope.is_dbt or draft.get("is_provisional")):
            final = self.templates.final(work, scope, self.linker.directory)
            rendered = {**final, "refs": [*draft["refs"], *final["refs"]]}
        for warning in () if rendered.get("is_late") else rendered.get("warnings", ()):
            self._problems.note(warning, work.place)
        return rendered

    def _digest(self, work: Work, scope: Scope, rendered: Rendered) -> str:
        named = [self.linker.find(inside, _origin(work), scope.package) for inside in rendered["refs"]]
        return digest(self.templates.digest_of(work, scope), named, rendered.get("environment"))

    def _code(self, work: Work, scope: Scope, rendered: Rendered) -> str:
        """Is like `_digest`, but leaves out what only says where a target has its tables."""
        named = (self.linker.find(inside, _origin(work), scope.package) for inside in rendered["refs"])
        tables = [table.key or table for table in named]
        config = sorted((key, repr(value)) for key, value in scope.config.items() if key not in _PLACING)
        return digest(self.templates.code_of(work, scope), tables, config, rendered.get("environment"))

    def _late(self, work: Work, scope: Scope, database: Database, may_write: bool) -> Rendered:
        rendered = self.templates.late(
            work, scope, self.linker.directory, self._connection(work, scope, database, may_write)
        )
        for warning in rendered.get("warnings", ()):
            database.note(warning)
        return rendered

    def _late_query(self, work: Work, scope: Scope, refs: list[str], database: Database) -> Query:
        rendered = self._late(work, scope, database, may_write=False)
        query = self.linker.query({**rendered, "refs": [*refs, *rendered["refs"]]}, _origin(work), scope)
        if rendered["secret"] and not query.volatile:
            return query._replace(volatile="reads the environment or the clock")
        return query

    def _statements(
        self, work: Text, scope: Scope, known: Collection[str], database: Database, is_incremental: bool
    ) -> list[Statement]:
        """`known` are the environment variables that the hook's digest covers."""
        scope = scope._replace(is_incremental=is_incremental)
        rendered = self._late(work, scope, database, may_write=True)
        if rendered.get("environment", {}).keys() - known:
            database.rerun_always("reads the environment")
        texts = [*rendered.get("statements", ()), _unwrapped(rendered["value"])[0]]
        found = [
            each for text in texts for each in self.linker.statements({**rendered, "value": text}, work.place, scope)
        ]
        if rendered["secret"] and any(each.changes_rows and each.key == scope.this for each in found if each.key):
            database.rerun_always("reads the environment or the clock")
        return found

    def _connection(self, work: Work, scope: Scope, database: Database, may_write: bool) -> "Connection":
        from etl_sql.project.jinja.rendering import Connection

        dialect = self.linker.dialect_of(scope, work.place)

        def link(sql: str, is_secret: bool) -> Query:
            return self.linker.query({**as_rendered(sql), "secret": is_secret}, work.place, scope, may_be_unparsed=True)

        def is_query(sql: str) -> bool:
            return bool(_PLAIN_SELECT.fullmatch(sql)) or parse_with(_is_query, sql, dialect)

        return Connection(database, link, is_query, may_write)


def _is_query(sql: str, dialect: str) -> bool:
    from etl_sql.sql.statements import is_query

    return is_query(sql, dialect)


def _origin(work: Work) -> Origin:
    return work.file if isinstance(work, Text) and not work.is_inline else work.place


def _unwrapped(text: str) -> tuple[str, bool]:
    """Returns a hook's SQL and whether it runs in the transaction. after_commit() and its like give both as JSON."""
    if text.lstrip().startswith("{"):
        with suppress(ValueError, KeyError):
            hook = json.loads(text)
            return hook["sql"], hook.get("transaction", True)
    return text, True
