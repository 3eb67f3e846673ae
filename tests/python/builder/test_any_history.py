"""After any history of changes and commands, each table holds what a plain Python model says that it should."""

import copy
import random
import time
from collections import Counter

import pytest
from harness import Project
from servers import run_sql

import etl_sql

RULES = "rules=[{'name': 'known', 'check': 'v in (select v from allowed)'}], max_rejected='100%'"
MODELS = {
    "log": f"{{{{ config(materialized='incremental', {RULES}) }}}} from stg",
    "latest": f"{{{{ config(materialized='incremental', unique_key='id', {RULES}) }}}}"
    " select id, max(v) as v from stg group by id",
    "days": "{{ config(materialized='incremental', unique_key='day', incremental_strategy='delete+insert',"
    f" {RULES}) }}}} from stg",
    "ids": "{{ config(materialized='incremental') }} select distinct id from stg"
    " {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}",
    "history": f"{{{{ config(materialized='snapshot', unique_key='id', allow_empty=true, {RULES}) }}}} from people",
    "seen": "{{ config(materialized='view') }} select v from log union all select v from payments",
    "totals": "select count(*) as n, coalesce(sum(v), 0) as total from seen",
}
SETTINGS = """
targets: {dev: {settings: {default_null_order: %s}}}
sources:
  payments:
    from: sqlite:///app.db
    table: payments
    incremental: {cursor: changed, unique_key: id, deletes: %s}
    rules: [{name: known, check: v in (select v from allowed)}]
    max_rejected: 100%%
exports:
  - {model: batch, to: "sqlite:///out.db", table: sent, mode: append}
  - {model: payments, to: "sqlite:///out.db"}
  - {model: totals, to: totals.csv}
"""
# Each selector, and the tables that it builds.
SELECTIONS = {
    "stg": "batch stg",
    "log": "allowed log",
    "+log": "batch allowed stg log",
    "latest days ids": "allowed latest days ids",
    "stg+": "batch allowed payments stg log latest days ids totals",
    "history": "people allowed history",
    "payments": "allowed payments",
    "totals": "allowed payments totals",
}
# Each table that may fail a test, and the tables that depend on it.
BELOW = {
    "stg": "log latest days ids totals",
    "allowed": "payments log latest days history totals",
    "log": "totals",
    "payments": "totals",
    "latest": "",
    "history": "",
}
EVERYTHING = "batch people allowed payments stg log latest days ids history totals"


class Expected:
    """The published tables. Each method is one table's step."""

    def __init__(self, deletes):
        self.deletes = deletes
        self.batches = []  # all that have been published
        self.stg_rows = self.logged_batch = self.totals_row = None
        self.log_rows, self.log_rejects, self.id_rows = [], [], []
        self.latest_rows, self.latest_waiting = {}, {}
        self.day_rows, self.day_waiting = [], []
        self.payment_rows, self.payments_waiting = {}, {}
        self.versions = []  # id, v, and whether it is open

    def after(self, world, tables):
        following = copy.deepcopy(self)
        for name in EVERYTHING.split():
            if name in tables.split():
                getattr(following, name)(world)
        return following

    def batch(self, world):
        if self.batches[-1:] != [world.batch]:
            self.batches.append(world.batch)

    def people(self, world):
        pass

    def allowed(self, world):
        pass

    def stg(self, world):
        self.stg_rows = self.batches[-1]

    def log(self, world):
        offered = self.log_rejects + (self.stg_rows if self.stg_rows != self.logged_batch else [])
        self.logged_batch = self.stg_rows
        self.log_rows += [row for row in offered if row[2] in world.allowed]
        self.log_rejects = [row for row in offered if row[2] not in world.allowed]

    def latest(self, world):
        greatest = {key: v for key, _, v in sorted(self.stg_rows, key=lambda row: row[2])}
        self.latest_waiting |= {key: (key, v) for key, v in greatest.items()}
        admit(self.latest_waiting, self.latest_rows, world)

    def days(self, world):
        replaced = {day for _, day, _ in self.stg_rows}
        offered = [row for row in self.day_waiting if row[1] not in replaced] + self.stg_rows
        self.day_rows = [row for row in self.day_rows if row[1] not in replaced]
        self.day_rows += [row for row in offered if row[2] in world.allowed]
        self.day_waiting = [row for row in offered if row[2] not in world.allowed]

    def ids(self, world):
        self.id_rows += sorted({(key,) for key, _, _ in self.stg_rows if (key,) > max(self.id_rows, default=(0,))})

    def history(self, world):
        current = {key: v for key, v, is_open in self.versions if is_open}
        changed = {key: v for key, v in world.people.items() if v in world.allowed and current.get(key) != v}
        closing = changed.keys() | (current.keys() - world.people.keys())
        self.versions = [(key, v, is_open and key not in closing) for key, v, is_open in self.versions]
        self.versions += [(key, v, True) for key, v in changed.items()]

    def payments(self, world):
        self.payments_waiting |= world.payments
        if self.deletes == "remove":
            self.payment_rows = {key: row for key, row in self.payment_rows.items() if key in world.payments}
            self.payments_waiting = dict(world.payments)
        admit(self.payments_waiting, self.payment_rows, world)

    def totals(self, world):
        values = [row[-1] for row in (*self.log_rows, *self.payment_rows.values())]
        self.totals_row = (len(values), sum(values))

    def tables(self):
        tables = {
            "batch": self.batches[-1],
            "stg": self.stg_rows,
            "log": self.log_rows,
            "log__rejects": self.log_rejects,
            "latest": self.latest_rows.values(),
            "days": self.day_rows,
            "ids": self.id_rows,
            "history": self.versions,
            "payments": self.payment_rows.values(),
            "totals": [self.totals_row],
        }
        return {name: sorted(rows) for name, rows in tables.items()}


def admit(waiting, rows, world):
    for key in [key for key, row in waiting.items() if row[-1] in world.allowed]:
        rows[key] = waiting.pop(key)


class World:
    """The project's files, the application's database, and the destination."""

    def __init__(self, project, chance):
        self.project, self.chance = project.models(**MODELS), chance
        self.deletes = chance.choice(["remove", "keep"])
        self.clock, self.payments, self.is_blocked = 100, {}, False
        run_sql(self.url("app"), "create table payments (id integer, changed integer, v integer)")
        for change in (self.new_batch, self.new_people, self.new_allowed, self.edit, self.change_a_setting, self.pay):
            change()

    def url(self, name):
        return f"sqlite:///{self.project.root / name}.db"

    def seed(self, name, header, rows):
        self.project.write({f"seeds/{name}.csv": "".join(f"{','.join(map(str, row))}\n" for row in [header, *rows])})

    def new_batch(self):
        """Rows repeat within a batch and from one to the next. One row tells each batch from the others."""
        self.clock += 1
        self.batch = [tuple(self.chance.randint(1, 3) for _ in range(3)) for _ in range(5)] + [(self.clock, 1, 1)]
        self.seed("batch", ("id", "day", "v"), self.batch)

    def new_people(self):
        self.people = {key: self.chance.randint(1, 3) for key in self.chance.sample(range(1, 6), 4)}
        self.seed("people", ("id", "v"), self.people.items())

    def new_allowed(self):
        self.allowed = self.chance.sample([1, 2, 3], self.chance.randint(1, 3))
        self.seed("allowed", ["v"], [[v] for v in self.allowed])

    def edit(self):
        self.project.models(stg=f"from batch where id > -{self.chance.randint(1, 9)}")

    def change_a_setting(self):
        self.project.configure(SETTINGS % (self.chance.choice(["nulls_first", "nulls_last"]), self.deletes))

    def pay(self):
        """Inserts, updates and deletes. Some are committed late, with a time from before the last fetch."""
        for key in self.chance.sample(range(1, 12), 4):
            self.clock += 1
            old = self.payments.pop(key, None)
            run_sql(self.url("app"), f"delete from payments where id = {key}")
            if not old or self.chance.random() < 0.7:
                late = old[1] + 1 if old else self.clock - 1000 * self.clock
                changed = late if self.chance.random() < 0.3 else self.clock
                self.payments[key] = (key, changed, self.chance.randint(1, 3))
                run_sql(self.url("app"), f"insert into payments values {self.payments[key]}")

    def move(self):
        self.clock += 1
        root = self.project.root.rename(self.project.root.with_name(f"moved {self.clock}"))
        settings = (root / "project.yml").read_text()
        self.project = Project(root).write({"project.yml": settings})

    def block_or_unblock(self):
        self.is_blocked = not self.is_blocked
        trigger = "create trigger closed before insert on sent begin select raise(abort, 'closed'); end"
        run_sql(self.url("out"), trigger if self.is_blocked else "drop trigger closed")

    def drop_an_export(self):
        run_sql(self.url("out"), "drop table if exists payments")

    def tables(self):
        found = self.project.published()
        found["log__rejects"] = [row[:-1] for row in found["log__rejects"]]
        found["history"] = sorted((key, v, valid_to is None) for key, v, _, valid_to in found["history"])
        return found


class Simulation:
    def __init__(self, world):
        self.world, self.chance = world, world.chance
        world.project.build()
        self.expected = Expected(world.deletes).after(world, EVERYTHING)
        self.before = {}  # what the tables held before each run

    def holds(self, expected):
        found = self.world.tables()
        return {name: found[name] for name in expected.tables()} == expected.tables()

    def check(self):
        found, expected = self.world.tables(), self.expected
        assert {name: found[name] for name in expected.tables()} == expected.tables()
        for table, waiting in {"latest": expected.latest_waiting.values(), "days": expected.day_waiting}.items():
            assert not Counter(waiting) - Counter(row[:-1] for row in found[f"{table}__rejects"])
        # Every batch is appended once. Only the last may still be owed.
        sent = run_sql(self.world.url("out"), "select * from sent")
        assert sent in (
            [row for batch in batches for row in batch] for batches in (expected.batches, expected.batches[:-1])
        )

    def command(self, function, tables, **options):
        result = function(self.world.project.root, **options)
        failed = {step.kind for step in result.steps if step.status == "failed"}
        assert failed <= ({"export"} if self.world.is_blocked else set()), [step.message for step in result.steps]
        if result.error:
            assert "--discard-unsent batch" in result.error and not result.published
            assert etl_sql.export(self.world.project.root, select="batch").ok or self.world.is_blocked
        else:
            self.expected = self.expected.after(self.world, tables)
        return result

    def build(self):
        if self.command(etl_sql.build, EVERYTHING).ok:
            root, tables = self.world.project.root, self.expected.tables()
            assert run_sql(self.world.url("out"), "select count(*) from sent") == [(6 * len(self.expected.batches),)]
            assert sorted(run_sql(self.world.url("out"), "select * from payments")) == tables["payments"]
            assert (root / "totals.csv").read_text().split()[1] == "{},{}".format(*tables["totals"][0])

    def select(self):
        selector, tables = self.chance.choice(list(SELECTIONS.items()))
        self.command(self.chance.choice([etl_sql.build, etl_sql.run]), tables, select=selector)

    def undo(self):
        """The tables that keep rows go on from where they were, as if the runs since had never happened."""
        runs = [
            run["run"] for run in etl_sql.history(self.world.project.root, limit=4).runs if run["run"] in self.before
        ]
        if not runs:
            return
        run = self.chance.choice(runs)
        now = self.expected
        self.expected = copy.deepcopy(self.before[run])
        self.expected.batches = now.batches  # What has been sent stays sent.
        if self.command(etl_sql.build, EVERYTHING, undo=run).error:
            self.expected = now

    def partial(self):
        """One table fails a test. It and all below it stay as they are, and the rest move on."""
        project = self.world.project
        name, below = self.chance.choice(list(BELOW.items()))
        if not etl_sql.export(project.root, select="batch").ok:
            return  # A batch that is owed would hold back more.
        project.write({"tests/t.sql": f"select count(*) from {name}"})
        result = etl_sql.build(project.root, partial=True)
        (project.root / "tests/t.sql").unlink()
        assert not result.ok and not result.error
        moving = [table for table in EVERYTHING.split() if table not in (name, *below.split())]
        self.expected = self.expected.after(self.world, " ".join(moving))

    def play(self, command):
        root = self.world.project.root
        before = self.expected
        (last,) = etl_sql.history(root, limit=1).runs
        command()
        if etl_sql.history(self.world.project.root, limit=1).runs[0]["run"] > last["run"]:
            self.before[last["run"] + 1] = before
        self.check()

    def fail(self):
        project = self.world.project
        project.write({"tests/t.sql": f"select count(*) from {self.chance.choice(list(MODELS))}"}).failure()
        (project.root / "tests/t.sql").unlink()

    def kill(self):
        process = self.world.project.start("build")
        # Killing after a chosen line of output reaches every phase, however fast the machine is.
        for _ in range(self.chance.randint(8, 24)):
            process.stdout.readline()
        time.sleep(self.chance.random() * 0.05)
        process.kill()
        process.communicate()
        if not self.holds(self.expected):
            self.expected = self.expected.after(self.world, EVERYTHING)
        elif self.holds(self.expected.after(self.world, EVERYTHING)):
            self.build()  # The rows do not show whether it published, and a build makes that moot.


@pytest.mark.parametrize("seed", range(6))
def test_every_table_holds_what_it_should(project, seed):
    chance = random.Random(seed)
    world = World(project, chance)
    simulation = Simulation(world)
    changes = [world.new_batch, world.new_people, world.new_allowed, world.pay] * 2
    changes += [world.edit, world.change_a_setting, world.move, world.block_or_unblock, world.drop_an_export]
    commands = [simulation.build, simulation.select] * 2 + [simulation.fail, simulation.kill]
    commands += [simulation.undo, simulation.partial] * 2
    for _ in range(16):
        for change in chance.choices(changes, k=chance.randint(0, 4)):
            change()
        simulation.play(chance.choice(commands))
    if world.is_blocked:
        world.block_or_unblock()
    assert etl_sql.export(world.project.root, select="batch").ok
    simulation.build()
    simulation.check()
    assert not world.project.build().published
