"""`add URL`: the entry of project.yml that copies every table of a database."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import yaml

from etl_sql.commands.results import Added
from etl_sql.connectors.databases.address import Address, failure, parse_url
from etl_sql.connectors.databases.catalog import ListedTable, list_tables
from etl_sql.connectors.databases.queries import table_parts
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.core.grid import printable
from etl_sql.core.secret_words import Hint, hint_in
from etl_sql.core.secrets import is_secret
from etl_sql.project.discovery import full_path
from etl_sql.project.settings import find_root
from etl_sql.project.source_entries import as_untemplated, name_part

_NAME = r"[^\W\d]\w*"
_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off")


def describe_database(url: str, name: str | None, project_dir: Path) -> Added:
    """Returns the entry, having changed nothing. It needs no project."""
    if name is not None and not re.fullmatch(_NAME, name):
        raise EtlError(f"'{name}' cannot begin the names of tables.", fix="Use letters, digits and _, as in shop.")
    try:
        address = parse_url(url)
    except EtlError as error:  # The mistake is in the command, which has its own exit code.
        raise EtlError(error.cause, fix=f"{error.fix}\nFor other URLs, add a source to project.yml yourself.") from None
    if address.product == "SQLite":
        path = full_path(Path.cwd(), address.location)
        tables = list_tables(f"sqlite:///{path}")
        url = f"sqlite:///{_from_the_project(path, project_dir)}"
    else:
        tables = list_tables(url)
    if all(table.obstacle for table in tables):
        fix = "\n".join(f"{table.name}: {table.obstacle}" for table in tables) or "Check the URL."
        raise failure(f"There is no table to copy in {address}.", fix)
    name = name or _name_for(address)
    location = f"from: {_text(url)}"
    if address.password or any(is_secret(*option) for option in address.options.items()):
        location = _from_the_environment(url, name)
    lines = ["sources:", f"  {_text(name)}:", f"    {location}", "    tables:"]
    lines += (f"      {line}" for line in _table_lines(tables))
    listed = [
        {"table": table.name, "primary_key": list(table.key), "cursor": table.cursor, "left_out": table.obstacle}
        for table in tables
    ]
    return Added(entry="\n".join(lines) + "\n", tables=listed)


def _from_the_project(path: Path, project_dir: Path) -> str:
    """Returns the path as project.yml takes it: from the project's folder if it is in there, and otherwise whole."""
    with suppress(EtlError, ValueError):
        return path.resolve().relative_to(find_root(project_dir)).as_posix()
    return str(path)


def _name_for(address: Address) -> str:
    database = Path(address.location).stem if address.product == "SQLite" else address.location.partition("/")[2]
    name = fold(name_part(database)).strip("_")
    return name if re.fullmatch(_NAME, name) else f"db_{name}".rstrip("_")


def _from_the_environment(url: str, name: str) -> str:
    """Returns the setting that reads the URL from the variable that has it, or else from one that is yet to be set."""
    wanted = f"{name.upper()}_URL"
    for variable in (wanted, *sorted(os.environ)):
        if os.environ.get(variable) == url and re.fullmatch(_NAME, variable) and variable != "_":
            return f"from: \"{{{{ env_var('{variable}') }}}}\""
    variable = next(each for each in _numbered(wanted) if each not in os.environ)
    return f"from: \"{{{{ env_var('{variable}') }}}}\"  # Set {variable} to the URL, which has a password in it."


def _numbered(name: str) -> Iterator[str]:
    return chain([name], (f"{name}_{number}" for number in count(2)))


def _table_lines(tables: Sequence[ListedTable]) -> Iterator[str]:
    taken: set[str] = set()
    for table in sorted(tables, key=lambda table: table.obstacle is not None):
        plain = name_part("_".join(table_parts(table.name)))
        key = next(each for each in _numbered(plain) if fold(each) not in taken)
        taken.add(fold(key))
        settings = [] if key == table.name else [f"table: {_text(table.name)}"]
        if table.obstacle:
            yield f"# {_text(key)}: {{{', '.join(settings)}}}  # {printable(table.obstacle)}"
            continue
        if table.denied:
            settings.append(f"exclude_columns: {_list(table.denied)}")
        if table.key and table.cursor:
            unique_key = _list(table.key) if table.key[1:] else _text(table.key[0])
            settings.append(
                f"incremental: {{cursor: {_text(table.cursor)}, unique_key: {unique_key}, deletes: remove}}"
            )
        remarks = "; ".join(_remarks(table))
        yield f"{_text(key)}: {{{', '.join(settings)}}}" + (f"  # {remarks}" if remarks else "")


def _remarks(table: ListedTable) -> Iterator[str]:
    if not table.key:
        yield "no primary key to go by"
    elif not table.cursor:
        yield f"primary key: {', '.join(map(_text, table.key))}"
    if table.key and table.is_set_by_deletes:
        yield "ON DELETE SET NULL or DEFAULT changes its rows, which a cursor would miss"
    if secrets := [name for name in table.columns if hint_in(name) is Hint.SURE and name not in table.key]:
        yield f"consider exclude_columns: {_list(secrets)}"


def _list(names: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, names))}]"


def _text(text: str) -> str:
    """Returns YAML that a project reads as just this text."""
    if re.fullmatch(_NAME, text) and fold(text) not in _YAML_WORDS:
        return text
    quoted = yaml.safe_dump(
        as_untemplated(text), default_style='"', allow_unicode=text.isprintable(), width=sys.maxsize
    )
    return quoted.rstrip("\n")
