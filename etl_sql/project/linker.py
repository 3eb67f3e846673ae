"""Turns the names that SQL uses into the project's tables, macros and files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any, TypeVar

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.hashing import digest
from etl_sql.core.hooks import Statement
from etl_sql.core.nodes import Macro
from etl_sql.core.queries import MacroSpan, Mention, Query, Relation
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project.directory import Directory, Named
from etl_sql.project.discovery import callers_of
from etl_sql.project.marks import MARK, Rendered, Scope, unmark
from etl_sql.project.parser_process import parse_with
from etl_sql.project.settings import Settings
from etl_sql.sql.findings import Findings, Found, MacroFindings, Name, SqlMistake
from etl_sql.sql.functions import SHIPPED, TABLE_TAKERS
from etl_sql.sql.quoting import identifier, in_dialect, in_other_catalog

T = TypeVar("T")
_DUCKDB = "duckdb"
Origin = TextFile | Place
_OWN = Scope()
_CATALOG_VIEWS = ("tables", "columns")
_DATA_FILE = re.compile(r".*\.(csv|tsv|json|jsonl|ndjson|parquet)(\.gz|\.zst)?", re.IGNORECASE)


class Linker:
    def __init__(self, settings: Settings, directory: Directory) -> None:
        self._settings = settings
        self.directory = directory
        self.tables = directory.tables
        self.disabled = directory.disabled
        self.key_of = directory.key_of
        self._database = fold(settings.target.catalog)
        self.macros = {
            name: Macro(name, Query(sql, Place(name), digest(sql), dialect=_DUCKDB)) for name, sql in SHIPPED.items()
        }
        self.dialect = settings.dialect
        self._take_table_names = set(TABLE_TAKERS)

    def define_macros(self, files: Sequence[tuple[TextFile, Rendered]], problems: Problems) -> None:
        dialect = self._settings.dialect
        defined: dict[str, tuple[TextFile, str, MacroFindings]] = {}
        read: dict[str, list[str]] = {}  # the secrets that each macro's file read
        for file, rendered in files:
            with problems.about(*callers_of(file)):
                text, schemas = self._fill_marks(rendered, file, dialect)
                if not text.strip():
                    continue
                for macro in self._examined(
                    _examine_macros, Query(text, file, ""), dialect, schemas, rendered["secret"]
                ):
                    if (key := fold(macro["name"])) in defined:
                        cause = f"The macro '{macro['name']}' is also defined in {defined[key][0].name}."
                        problems.add(cause, file.trace(text, macro["start"]), "Rename one of them.")
                    defined[key] = (file, text[macro["start"] :], macro)
                    read[key] = rendered.get("secrets", [])
        # A macro that calls its own name is an overload calling another, or wraps the built-in function.
        calls = {
            key: (defined.keys() - {key}).intersection(macro["found"]["calls"])
            for key, (_, _, macro) in defined.items()
        }
        try:
            order = list(TopologicalSorter({key: sorted(called) for key, called in calls.items()}).static_order())
        except CycleError as error:
            cause = f"These macros call each other in a cycle: {', '.join(error.args[1])}."
            problems.add(cause, Place(defined[error.args[1][0]][0].name), "Remove one of the calls.")
            return
        for key in order:
            file, text, macro = defined[key]
            found = macro["found"]
            self.macros.pop(key, None)
            query = self._link(text, dialect, file, found, guess_words=True, own_name=key)
            self.macros[key] = Macro(macro["name"], _with_secrets(query, read[key]), macro["is_table"])
            if found.get("hidden") or (self._take_table_names - TABLE_TAKERS).intersection(found["calls"]):
                self._take_table_names.add(key)

    def dialect_of(self, scope: Scope, origin: Origin) -> str:
        dialect = scope.dialect or self.dialect
        engine = self._settings.target.engine
        if dialect not in (_DUCKDB, engine):
            cause = f"This is written for {dialect}, and the target is {engine}. Only DuckDB's SQL is translated."
            raise EtlError(
                cause, Query("", origin, "").place("", None), "Choose by target.type, or switch it off with `enabled`."
            )
        return dialect

    def query(self, rendered: Rendered, origin: Origin, scope: Scope = _OWN, may_be_unparsed: bool = False) -> Query:
        dialect = self.dialect_of(scope, origin)
        text, schemas = self._fill_marks(rendered, origin, dialect)
        spans = tuple(map(MacroSpan._make, rendered.get("spans", ())))
        found = self._examined(_examine, Query(text, origin, "", spans=spans), dialect, schemas, rendered["secret"])
        named = (self.find(inside, origin, scope.package) for inside in rendered["refs"])
        refs = [table.key for table in named if table.key]
        query = self._link(text, dialect, origin, found, refs)
        query = query._replace(spans=spans, is_best_effort=scope.is_best_effort)
        if found.get("unparsed") and not (refs or may_be_unparsed or scope.is_dbt):
            for _, start, _, parts, *_ in found["names"]:
                if key := self.key_of(parts):
                    cause = "This may be valid SQL, but sqlglot cannot parse it to find the tables that it reads."
                    fix = f"It will run once each input is named with ref(): {{{{ ref('{self.tables[key].name}') }}}}."
                    raise EtlError(cause, query.place(text, start), fix)
        return _with_secrets(query, rendered.get("secrets", []))

    def statements(self, rendered: Rendered, place: Place, scope: Scope) -> Iterator[Statement]:
        """Gives those of a hook, which runs as it is written on any engine."""
        dialect = self._settings.target.engine
        try:
            statements = self._parsed(_statements_in, self._fill_marks(rendered, place, dialect)[0], dialect)
        except SqlMistake as mistake:
            raise EtlError(mistake.cause, place, mistake.fix) from None
        for text, verb, changes_rows, table, found, read, comment in statements:
            key = self.key_of(table) if table else None
            # A word alone could be anything, apart from the one that names what is written.
            names = [name for name in found["names"] if len(name.parts) > 1 and self.key_of(name.parts)]
            if key and len(table) == 1:
                names.append(
                    next(name for name in found["names"] if list(map(fold, name.parts)) == table)._replace(role="table")
                )
            query = self._link(text, dialect, place, {**found, "names": names})
            # One of the project's tables that is named without its schema is not replaced, so it counts as another.
            others = frozenset(name[-1] for name in read if len(name) == 1 or not self.key_of(name))
            if others and not query.volatile:
                query = query._replace(volatile=f"reads {min(others)}, which is outside the project")
            query = _with_secrets(query, rendered.get("secrets", []))
            yield Statement(query, verb, changes_rows, tuple(table), key, others, comment)

    def own_query(self, sql: str, place: Place) -> Query:
        """For standard SQL of our own, with a mark and then an alias for each table. No parser is needed."""
        text = ""
        mentions = []
        for at, piece in enumerate(MARK.split(sql)):
            if at % 2:
                table = self.find(piece, place)
                piece = identifier(table.name)
                end = len(text) + len(piece)
                mentions.append(Mention(len(text), end, "bare", table.relation, aliased=True, key=table.key))
            text += piece
        tables = _distinct(mention.key for mention in mentions if mention.key)
        return Query(text, place, digest(text), tables, tuple(mentions))

    def find(self, inside_mark: str, origin: Origin, package: str = "") -> Named:
        """Returns the table that a ref() or a source() stands for."""
        try:
            return self.directory.find(inside_mark, package)
        except EtlError as error:
            name = unmark(inside_mark)[-1]
            error.place = origin if isinstance(origin, Place) else _place_of_name(origin, name)
            raise

    def _fill_marks(self, rendered: Rendered, origin: Origin, dialect: str) -> tuple[str, list[int]]:
        """Returns the SQL with a table's name for each mark, and the offsets of the schemas in the tables' names."""
        text = ""
        named = [Named(*table) for table in rendered.get("resolved", {}).values()]
        for at, piece in enumerate(MARK.split(rendered["value"])):
            if at % 2:
                named.append(table := self.find(piece, origin))
                piece = table.text or in_dialect(identifier(*filter(None, [table.database, *table.relation])), dialect)
            text += piece
        database = in_dialect(identifier(self._settings.target.catalog), dialect) + "."
        schemas = set()
        for table in set(named):
            name = in_dialect(identifier(*table.relation), dialect)
            start = -1
            while (start := text.find(name, start + 1)) >= 0:
                if table.key:
                    schemas.add(start)
                if text.endswith(database, 0, start):
                    schemas.add(start - len(database))
        return text, sorted(schemas)

    def _examined(
        self,
        examine: Callable[[str, str, Sequence[int]], T],
        query: Query,
        dialect: str,
        schemas: Sequence[int],
        secret: bool,
    ) -> T:
        try:
            return self._settings.cache.remember(
                (examine.__name__, query.text, dialect, schemas),
                lambda: self._parsed(examine, query.text, dialect, schemas),
                lambda _: not secret,
            )
        except SqlMistake as mistake:
            raise EtlError(mistake.cause, query.place(query.text, mistake.offset), mistake.fix) from None

    def _parsed(self, parse: Callable[..., T], *arguments: object) -> T:
        is_translated = self._settings.target.engine != _DUCKDB  # Then this process needs sqlglot anyway.
        return parse(*arguments) if is_translated else parse_with(parse, *arguments)

    def _link(
        self,
        text: str,
        dialect: str,
        origin: Origin,
        found: Findings,
        refs: Sequence[str] = (),
        guess_words: bool = False,
        own_name: str = "",
    ) -> Query:
        tables, mentions, outside, others = list(refs), [], [], []
        for name in map(Name._make, found["names"]):
            key = None if name.role == "file" else self.key_of(name.parts)
            if key and (name.role != "word" or len(name.parts) > 1 or guess_words):
                if name.role != "column prefix":
                    tables.append(key)
                if name.role != "word" or len(name.parts) > 1:
                    form: Any = name.role if name.role == "column prefix" else "qualified" if name.parts[1:] else "bare"
                    # Whether a word has an alias is not known, so it must not be given one.
                    aliased = name.aliased or name.role == "word"
                    mentions.append(Mention(name.start, name.end, form, self.tables[key], name.quotes, aliased, key))
            elif name.role in ("file", "table"):
                mention = self._outside_mention(name)
                mentions += [mention] if mention else []
                if not mention or mention.form != "file":
                    others.append(tuple(map(fold, name.parts)))
                    outside.append("a remote file" if "://" in name.parts[-1] else ".".join(name.parts))
        passed = [
            self.key_of(value.replace('"', "").split("."))
            for call, value in found.get("arguments", ())
            if call in self._take_table_names
        ]
        tables += filter(None, passed)
        called = [self.macros[key] for key in found["calls"] if key in self.macros]
        # An engine's own SQL has its own initcap.
        called = [
            macro for macro in called if macro.query.dialect == dialect or not isinstance(macro.query.origin, Place)
        ]
        for macro in (macro for macro in called if macro.query.dialect != dialect):
            cause = f"This is written for {dialect}, and the macro '{macro.name}' for {macro.query.dialect}."
            raise EtlError(cause, Query(text, origin, "").place(text, None), "Write out what the macro does.")
        inner = [macro.query for macro in called]
        outside += [f"{call}()" for call in found.get("table_functions", ()) if call not in self.macros]
        hidden = found.get("hidden") or found.get("unparsed")
        reasons = [
            found.get("volatile"),
            *(f"reads {name}, which is outside the project" for name in outside),
            hidden and "may read tables that its text does not name",
            *(query.volatile for query in inner),
        ]
        files = [str(mention.subject) for mention in mentions if mention.form == "file"]
        functions = [call for call in found["calls"] if call not in self.macros and call != own_name]
        named = {mention.start: mention for mention in mentions if mention.key or mention.form == "file"}
        main = [named.get(offset) for offset in found.get("main_tables", ())]
        return Query(
            text=text[: found["end"]],
            origin=origin,
            digest=found["digest"],
            tables=_distinct(tables, *(query.tables for query in inner)),
            mentions=tuple(sorted(mentions, key=lambda mention: mention.start)),
            macros=_distinct(*(query.macros for query in inner), [fold(macro.name) for macro in called]),
            files=_distinct(files, *(query.files for query in inner)),
            functions=_distinct(functions, *(query.functions for query in inner)),
            volatile=next((str(reason) for reason in reasons if reason), ""),
            dialect=dialect,
            others=tuple(dict.fromkeys([*others, *(name for query in inner for name in query.others)])),
            pivots=found.get("pivots", False),
            has_windows=found.get("has_windows", False) or any(query.has_windows for query in inner),
            main_mentions=tuple(filter(None, main)) if all(main) else (),
            uses_rowid=found.get("uses_rowid", False),
            opaque=bool(hidden or outside or any(query.opaque for query in inner)),
        )

    def _outside_mention(self, name: Name) -> Mention | None:
        last = name.parts[-1]
        if "://" not in last and (name.role == "file" or (len(name.parts) == 1 and _DATA_FILE.fullmatch(last))):
            # DuckDB would look in the working directory first.
            path = last if last.startswith("~") else os.path.join(glob.escape(str(self._settings.root)), last)
            return Mention(name.start, name.end, "file", path, name.quotes, name.aliased)
        *qualifiers, _ = map(fold, name.parts)
        if len(qualifiers) > 1 and self._settings.target.engine == "spark":
            return Mention(
                name.start, name.end, "other catalog", in_other_catalog(name.parts), name.quotes, name.aliased
            )
        is_here = len(qualifiers) == 2 and qualifiers[0] == self._database
        if (
            qualifiers[-1:] == ["information_schema"]
            and fold(last) in _CATALOG_VIEWS
            and (is_here or not qualifiers[1:])
        ):
            return Mention(
                name.start, name.end, "catalog", Relation(qualifiers[-1], fold(last)), name.quotes, name.aliased
            )
        # Somebody else's table with the name of one of ours, which could otherwise stand in for it.
        is_namesake = fold(last) in self.tables and len(qualifiers) < 2 and qualifiers != [self._database]
        if is_here or is_namesake:  # The empty database of a dry run has another name than the target's.
            relation = Relation(*[self._settings.target.schema, *name.parts][-2:])
            return Mention(name.start, name.end, "qualified", relation, name.quotes, aliased=True)
        if len(qualifiers) > 1 or "://" in last:
            return None
        relation = Relation(*[self._settings.target.schema, *name.parts][-2:])
        return Mention(name.start, name.end, "other", relation, name.quotes, name.aliased)


def _with_secrets(query: Query, read: Sequence[str]) -> Query:
    """Notes which of the secrets that its template read are in a query. One that was only tested for is not."""
    if not read:
        return query
    return query._replace(secrets=tuple(secret for secret in read if Secrets([secret]).appear_in(query.text)))


def _examine(text: str, dialect: str, schemas: Sequence[int]) -> Findings:
    from etl_sql.sql.references import examine

    found = examine(text, dialect, schemas)
    if found.get("unparsed") and dialect == _DUCKDB:
        from etl_sql.engines.duckdb.engine import syntax_error

        if error := syntax_error(text[: found["end"]]):
            offset = min(error.offset, found["end"] - 1) if error.offset is not None else None
            raise SqlMistake(
                f"This is not valid SQL: {error.cause}.",
                offset,
                "Look here and just before, for a missing or extra word, comma or bracket.",
            )
    return found


def _statements_in(text: str, dialect: str) -> list[Found]:
    from etl_sql.sql.statements import statements_in

    return list(statements_in(text, dialect))


def _examine_macros(text: str, dialect: str, schemas: Sequence[int]) -> list[MacroFindings]:
    from etl_sql.sql.macros import examine_macros

    return examine_macros(text, dialect, schemas)


def _place_of_name(file: TextFile, name: str) -> Place:
    quoted = re.search(f"['\"]{re.escape(name)}['\"]", file.text)
    return file.trace(file.text, quoted.start()) if quoted else Place(file.name)


def _distinct(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain(*groups)))
