"""Reads what is done around a table: hooks, indexes, grants and comments."""

from collections.abc import Iterator, Sequence

from etl_sql.core.hashing import digest
from etl_sql.core.hooks import Extras, Hook
from etl_sql.core.text import TextFile
from etl_sql.project.compiler import Compiler
from etl_sql.project.definitions.tables import HOOK, INDEX, PERSIST_DOCS
from etl_sql.project.marks import Scope
from etl_sql.project.properties import columns_of
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import identifier


def read_extras(
    layers: Sequence[Section],
    entry: Section | None,
    scope: Scope,
    compiler: Compiler,
    engine: str,
) -> Extras:
    def hooks(key: str, among: Sequence[Section]) -> list[Hook]:
        return [hook for layer in among for hook in read_hooks(layer, key, scope, compiler)]

    before = [*hooks("pre_hook", layers), *hooks("sql_header", _last_with("sql_header", layers))]
    indexes = [hook for layer in _last_with("indexes", layers) for hook in _indexes(layer, scope, compiler, engine)]
    extras = Extras(tuple(before), (*indexes, *hooks("post_hook", layers)), _grants(layers, engine))
    for layer in _last_with("persist_docs", layers):
        wanted = layer.section("persist_docs").allow(PERSIST_DOCS)
        if engine == "spark":
            layer.problems.note("`persist_docs` has no effect on Spark.")
        elif entry is not None:
            columns = columns_of(entry) if wanted.get("columns", bool) else ()
            comments = ((name.strip('"'), compiler.linker.directory.describe(column.data)) for name, column in columns)
            comment = compiler.linker.directory.describe(entry.data) if wanted.get("relation", bool) else ""
            extras = extras._replace(comment=comment, column_comments=tuple(item for item in comments if item[1]))
    return extras


def read_hooks(section: Section, key: str, scope: Scope, compiler: Compiler) -> Iterator[Hook]:
    """Gives the hooks under a key: one or a list, each as text or as a mapping."""
    items = section.items(key) if isinstance(section.data.get(key), list) else section
    for index in items if items is not section else [key]:
        holder = items
        name = index
        in_transaction = True
        if isinstance(items.data.get(index), dict):
            holder = items.section(index).allow(HOOK)
            name = "sql"
            in_transaction = holder.get("transaction", bool) is not False
        if text := holder.get(name, str):
            yield compiler.hook(Text(TextFile(section.file.name, text), holder.place(name)), scope, in_transaction)


def _last_with(key: str, layers: Sequence[Section]) -> list[Section]:
    return [layer for layer in layers if key in layer][-1:]


def _indexes(layer: Section, scope: Scope, compiler: Compiler, engine: str) -> Iterator[Hook]:
    for index in layer.sections("indexes") if scope.config["materialized"] not in ("view", "ephemeral") else ():
        columns = ", ".join(index.allow(INDEX).texts("columns"))
        kind = "unique index" if index.get("unique", bool) else "index"
        method = f" using {index.data['type']}" if "type" in index and engine == "postgres" else ""
        name = identifier(f"index_{digest(scope.this, columns, kind, method)}")
        sql = f"create {kind} if not exists {name} on {{{{ this }}}}{method} ({columns})"
        yield compiler.hook(Text(TextFile(layer.file.name, sql), index.place("columns")), scope, in_transaction=True)


def _grants(layers: Sequence[Section], engine: str) -> tuple[tuple[str, tuple[str, ...]], ...] | None:
    """A privilege replaces the same one of the layers before, unless it has a plus."""
    grants: dict[str, tuple[str, ...]] = {}
    for section in (layer.section("grants") for layer in layers):
        for key in section:
            privilege = key.removeprefix("+").lower()
            grants[privilege] = (*(grants.get(privilege, ()) if key.startswith("+") else ()), *section.texts(key))
            if not privilege.replace(" ", "").isalpha():
                section.complain(key, f"'{key}' is not a privilege.")
            if engine != "postgres":
                section.problems.note(f"`grants` has no effect, since {engine} has no users here.")
    return tuple(grants.items()) if grants and engine == "postgres" else None
