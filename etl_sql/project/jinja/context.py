"""The names that every template can use, apart from macros."""

import copy
import datetime
import hashlib
import itertools
import json
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import yaml

from etl_sql.core.errors import EtlError, did_you_mean
from etl_sql.core.hashing import digest
from etl_sql.core.secrets import Secrets
from etl_sql.project.directory import Named
from etl_sql.project.environment import REQUIRED, environment_variable
from etl_sql.project.jinja.adapter import Adapter, load_result
from etl_sql.project.jinja.environment import return_
from etl_sql.project.jinja.graph import Flags, Graph, Results, Unsupported, described
from etl_sql.project.jinja.relations import Column, TableName
from etl_sql.project.jinja.rendering import current
from etl_sql.project.marks import USUAL_SETTINGS, is_template, mark
from etl_sql.project.yaml_limits import require_within_limits

DBT_VERSION = "1.11.0"  # whose behaviour templates get
_FROM_THE_CLOCK = ("invocation_id", "run_started_at")
_ITERTOOLS = (
    "accumulate chain combinations combinations_with_replacement compress count cycle islice permutations product "
    "repeat starmap tee zip_longest"
)


class Names:
    def __init__(
        self,
        names: Mapping[str, Any],
        secrets: Secrets,
        adapter: Adapter,
        evaluate: Callable[[str], Any],
    ) -> None:
        """`names` holds project_name, vars and target. `evaluate` renders text as part of the current template."""
        self._names = names
        self._secrets = secrets
        self._adapter = adapter
        self._evaluate = evaluate
        config = _Config()
        self.fixed: dict[str, Any] = {
            "adapter": adapter,
            "api": SimpleNamespace(Relation=TableName, Column=Column),
            "builtins": {"ref": self._ref, "source": self._source, "config": config},
            "config": config,
            "dbt_version": DBT_VERSION,
            "env_var": self._env_var,
            "exceptions": SimpleNamespace(
                raise_compiler_error=_raise, raise_not_implemented=_raise, raise_database_error=_raise, warn=_warn
            ),
            "flags": Flags(names.get("flags", {})),
            "fromjson": _from_json,
            "fromyaml": _from_yaml,
            "graph": Graph(),
            "diff_of_two_dicts": _diff_of_two_dicts,
            "invocation_args_dict": Unsupported("invocation_args_dict"),
            "selected_resources": Unsupported("selected_resources"),
            "invocation_id": str(uuid.uuid4()),
            "load_result": load_result,
            "local_md5": lambda text: hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(),
            "log": lambda *_, **__: "",
            "modules": _Modules(),
            "print": lambda *_: "",
            "project_name": names["project_name"],
            "ref": self._ref,
            "render": lambda text: str(evaluate(text)),
            "return": return_,
            "run_started_at": datetime.datetime.now(datetime.UTC),
            "set": _set,
            "set_strict": set,
            "source": self._source,
            "tojson": lambda value, default=None, **options: json.dumps(value, default=str, **options),
            "toyaml": lambda value, default=None, sort_keys=False: yaml.safe_dump(plain(value), sort_keys=sort_keys),
            "var": _Var(self._var, self._variables),
            "zip": _zip,
            "zip_strict": zip,
        }
        if "target" in names:
            self.fixed["target"] = names["target"]

    def get(self, name: str, default: Any) -> Any:
        rendering = current()
        scope = rendering.scope
        if name in _FROM_THE_CLOCK:
            rendering.result["secret"] = True
        if name in self.fixed:
            return self.fixed[name]
        if name == "execute":
            rendering.guess()
            return not rendering.is_draft
        if name == "this" and scope.this:
            return self._table(scope.this)
        if name in ("model", "schema", "database") and scope.node:
            rendering.guess()
            return described(scope.node) if name == "model" else scope.node.get(name)
        if name in ("schemas", "database_schemas", "results") and "schemas" in scope.node:
            return Results() if name == "results" else scope.node[name]
        return default

    def _ref(self, *names: str, v: object = None, version: object = None) -> TableName:
        if not 1 <= len(names) <= 2:
            raise EtlError("ref() takes the name of a model or a seed.")
        version = version if v is None else v
        return self._input(".".join(map(str, names)) + ("" if version is None else f".v{version}"))

    def _source(self, source_name: str, table_name: str) -> TableName:
        return self._input(str(source_name), str(table_name))

    def _input(self, *names: str) -> TableName:
        current().result["refs"].append(mark(*names)[1:-1])
        return self._table(*names)

    def _table(self, *names: str) -> TableName:
        rendering = current()
        target = self._names.get("target", {})
        if rendering.directory is None:
            guess = {"database": target.get("database"), "schema": target.get("schema"), "identifier": names[-1]}
            return TableName(guess, text=mark(*names), is_guess=True)
        inside = mark(*names)[1:-1]
        named = rendering.directory.find(inside, rendering.scope.package)
        rendering.result["resolved"][inside] = list(named)
        return self._real(named)

    def _real(self, named: Named) -> TableName:
        database = named.database or self._names["target"]["database"]
        path = {"database": database, "schema": named.schema, "identifier": named.name}
        table = TableName(path, "cte" if named.is_ephemeral else None, named.text, self._adapter.type())
        # Outside dbt a name has no database, so that it can be translated for any engine.
        return table if current().scope.is_dbt or named.database else table.include(database=False)

    def _variables(self) -> Mapping[str, Any]:
        variables: Mapping[str, Any] = self._names.get("packages", {}).get(current().scope.package, self._names["vars"])
        return variables

    def _var(self, name: str, default: Any = REQUIRED) -> Any:
        rendering = current()
        variables = self._variables()
        if name not in variables:
            if default is REQUIRED and rendering.is_draft and rendering.scope.is_dbt:
                return None  # The node may turn out to be switched off.
            if default is REQUIRED:
                file = "dbt_project.yml" if "profile_name" in self._names.get("target", ()) else "project.yml"
                fix = f"Set it under `vars:` in {file}, or pass --vars '{{{name}: ...}}'."
                raise EtlError(f"The variable '{name}' is not set.", fix=did_you_mean(name, variables, fix))
            value = default
        elif is_template(variables[name]):
            value = self._evaluate(variables[name])
            if rendering.scope.is_dbt and not isinstance(value, TableName):
                value = str(value)
        else:  # A copy, so that `do list.append` in one model cannot change the next.
            value = copy.deepcopy(variables[name])
        _note_secrets(self._secrets.add_variable(name, value))
        return value

    def _env_var(self, name: str, default: Any = REQUIRED) -> Any:
        if name in self._names.get("env_vars", ()):
            return str(self._names["env_vars"][name])
        current().result["secret"] = True
        value, secrets = environment_variable(name, default, self._secrets)
        _note_secrets(secrets)
        current().result.setdefault("environment", {})[name] = digest(value)
        return value


class _Var:
    def __init__(self, read: Callable[..., Any], variables: Callable[[], Mapping[str, Any]]) -> None:
        self._read = read
        self._variables = variables

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._read(*args, **kwargs)

    def has_var(self, name: str) -> bool:
        return name in self._variables()


class _Config:
    """config(...) sets, and config.get(...) reads back."""

    def __call__(self, settings: Mapping[str, Any] | None = None, **more: Any) -> str:
        config = current().result["config"]
        for name, value in plain({**(settings or {}), **more}).items():
            adds_up = name in config and name.replace("-", "_") in ("tags", "pre_hook", "post_hook")
            config[name] = [*_as_list(config[name]), *_as_list(value)] if adds_up else value
        return ""

    def set(self, name: str, value: Any) -> str:
        return self({name: value})

    def get(self, name: str, default: Any = None, validator: Any = None) -> Any:
        rendering = current()
        rendering.guess()
        own = rendering.result["config"]
        # Once it has been drafted, a node's settings have its own among them, and some that override those.
        settings = {**rendering.scope.config, **own} if rendering.is_draft else {**own, **rendering.scope.config}
        if rendering.scope.is_dbt:
            settings = {**USUAL_SETTINGS, **settings}
        return copy.deepcopy(settings.get(name, default))  # Packages change what they are given.

    def require(self, name: str, validator: Any = None) -> Any:
        value = self.get(name)
        if value is None and not current().is_draft:
            raise EtlError(f"The setting '{name}' is required here.", fix="Add it to the model's config().")
        return value

    def meta_get(self, name: str, default: Any = None) -> Any:
        return self.get("meta", {}).get(name, default)

    def meta_require(self, name: str) -> Any:
        value = self.meta_get(name)
        return self.require(f"meta.{name}") if value is None else value

    def persist_relation_docs(self) -> bool:
        return bool(self.get("persist_docs", {}).get("relation"))

    def persist_column_docs(self) -> bool:
        return bool(self.get("persist_docs", {}).get("columns"))


class _Modules:
    def __init__(self) -> None:
        moments = ("date", "datetime", "time", "timedelta", "timezone", "tzinfo")
        self.datetime = {name: getattr(datetime, name) for name in moments}
        self.re = {name: getattr(re, name) for name in re.__all__}
        self.itertools = {name: getattr(itertools, name) for name in _ITERTOOLS.split()}

    @property
    def pytz(self) -> dict[str, Any]:
        import pytz

        return {name: getattr(pytz, name) for name in ("timezone", "utc", "UTC", "FixedOffset", "all_timezones")}


def plain(value: Any) -> Any:
    """Returns the value as the cache would give it back."""
    return json.loads(json.dumps(value, default=str))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _note_secrets(secrets: list[str]) -> None:
    if secrets:
        current().result["secret"] = True
        current().result["secrets"] += secrets


def _from_json(text: str, default: Any = REQUIRED) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if default is REQUIRED and not current().scope.is_dbt:
            raise
        return None if default is REQUIRED else default


def _from_yaml(text: str, default: Any = REQUIRED) -> Any:
    try:
        require_within_limits(text)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:  # Its own message quotes a part of the text, which may be a secret.
        if default is not REQUIRED:
            return default
        raise EtlError(f"fromyaml() cannot read this text: {error.problem}.") from None


def _diff_of_two_dicts(dict_a: Mapping[str, list[str]], dict_b: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Returns the items of the first one's lists that the second lacks, in any case."""
    theirs = {key.casefold(): {item.casefold() for item in items} for key, items in dict_b.items()}
    left = {
        key: [item for item in items if item.casefold() not in theirs.get(key.casefold(), ())]
        for key, items in dict_a.items()
    }
    return {key: items for key, items in left.items() if items}


def _set(value: Any, default: Any = None) -> Any:
    return set(value) if isinstance(value, Iterable) else default


def _zip(*values: Any, default: Any = None) -> Any:
    return zip(*values, strict=False) if all(isinstance(value, Iterable) for value in values) else default


def _raise(message: object, node: Any = None) -> NoReturn:
    raise EtlError(str(message).strip())


def _warn(message: object, node: Any = None) -> str:
    current().result.setdefault("warnings", []).append(" ".join(str(message).split()))
    return ""
