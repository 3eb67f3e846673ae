"""Writes the one HTML file: the project's document, with the styles and scripts that show it."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

from etl_sql.builder.state import State
from etl_sql.core.errors import EtlError
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project
from etl_sql.report.document import describe

_STYLES = ("theme", "frame", "graph", "panel")
_SCRIPTS = (
    *("elements", "catalog", "scene", "viewport", "graph"),
    *("chart", "sql", "pieces", "trouble", "panel", "search", "main"),
)


def write_page(project: Project, engine: Engine, state: State, columns: Mapping[str, Mapping[str, str]]) -> Path:
    """`columns` has the names and types of each table's columns, where they are known."""
    text = _page(describe(project, engine, state, columns))
    path = project.settings.root / "target" / "docs.html"
    aside = path.with_name(f".docs.{os.getpid()}.html")
    try:
        path.parent.mkdir(exist_ok=True)
        aside.write_bytes(text.encode())
        aside.replace(path)
    except OSError as error:
        raise EtlError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            aside.unlink()
    return path


def _page(document: Mapping[str, Any]) -> str:
    style = "\n".join(_read(f"assets/{name}.css") for name in _STYLES)
    library = f"/* dagre and graphlib\n\n{_read('vendor/dagre.LICENSE')}*/\n{_read('vendor/dagre-3.1.5.min.js')}"
    script = "\n".join(['"use strict";', *(_read(f"assets/{name}.js") for name in _SCRIPTS)])
    # Only these very texts may run, and nothing may be fetched.
    policy = (
        f"default-src 'none'; script-src {_hash(library)} {_hash(script)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return Template(_read("assets/page.html")).substitute(
        policy=policy,
        title=html.escape(document["label"]),
        style=style,
        # With no `<`, nothing in it can end its element or start a comment.
        document=json.dumps(document, separators=(",", ":")).replace("<", "\\u003c"),
        library=library,
        script=script,
    )


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
