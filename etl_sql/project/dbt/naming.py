"""The schemas and names that dbt gives to tables and tests."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from etl_sql.core.errors import EtlError, Place
from etl_sql.core.queries import Relation
from etl_sql.project.dbt.usual_names import usual_alias, usual_schema
from etl_sql.project.marks import Scope
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.works import Call

_LONGEST_ALIAS = 63


def relation_of(scope: Scope, place: Place, settings: Settings, templates: Templates) -> Relation:
    """Returns where a node is built, by the project's generate_schema_name and its like if it has them."""
    config = scope.config
    target = settings.target
    custom = {part: None if config.get(part) is None else str(config[part]) for part in ("schema", "alias")}
    names = {"schema": usual_schema(target.schema, custom["schema"]), "alias": usual_alias(custom["alias"], scope.node)}
    for part in names:
        if templates.defines(f"generate_{part}_name", scope.package):
            names[part] = templates.call(Call(f"generate_{part}_name", (custom[part], scope.node), place), scope)
            if not names[part]:
                raise EtlError(f"generate_{part}_name gives no name for this.", place)
    relation = Relation(str(config.get("target_schema") or names["schema"]), names["alias"])
    if target.engine != "postgres":
        return relation
    # PostgreSQL turns a name that is not quoted into lower case.
    quoting = settings.packages[0].file.section("quoting")
    schema = relation.schema.lower() if quoting.get("schema", bool) is False else relation.schema
    return Relation(schema, relation.name.lower() if quoting.get("identifier", bool) is False else relation.name)


def database_of(scope: Scope, place: Place, settings: Settings, templates: Templates) -> str:
    custom = scope.config.get("target_database") or scope.config.get("database")
    if templates.defines("generate_database_name", scope.package):
        return templates.call(Call("generate_database_name", (custom, scope.node), place), scope)
    return str(custom or settings.target.catalog)


def name_of_test(kind: str, subject: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
    """Returns a generic test's name, and the shorter one that a table of its failures has."""
    words = []
    for key in sorted(arguments):
        value = arguments[key]
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        words += [re.sub(r"[^0-9a-zA-Z_]+", "_", str(item)) for item in items]
    stem = f"{kind.replace('.', '_')}_{subject}"
    name = f"{stem}_{'__'.join(words)}"
    if len(name) <= _LONGEST_ALIAS:
        return name, name
    return name, f"{stem[:30]}_{hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()}"
