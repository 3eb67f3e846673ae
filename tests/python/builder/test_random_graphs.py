import random

import duckdb
import pytest

SHAPES = [
    "select id, n + 1 as n from {0}",
    "select id, cast(sum(n) as bigint) as n from (from {0} union all from {1}) group by id",
    "select a.id, (a.n * 3 + b.n) % 101 as n from {0} as a join {1} as b using (id)",
    "from {0} as a anti join (from {1} where n % 3 = 0) as b using (id)",
    "with {decoy} as (select 5 as id) select id, n from {decoy_free} where id not in (from {decoy})",
    "select id, n + (select count(*) from {1}) as n from {0}",
]


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_matches_the_same_sql_run_in_order(project, seed):
    chance = random.Random(seed)
    names = chance.sample([f"t{number}" for number in range(100)], 14)
    for _ in range(2):  # The second graph has the same names in another order, over the tables of the first.
        chance.shuffle(names)
        by_hand = duckdb.connect()
        for index, name in enumerate(names):
            if index < 2:
                sql = templated = f"select range as id, range * {chance.randint(1, 50)} as n from range(12)"
            else:
                shape, parents, decoy = chance.choice(SHAPES), chance.choices(names[:index], k=2), chance.choice(names)
                spelled = [chance.choice([p, p.upper(), f"main.{p}", f"{{{{ ref('{p}') }}}}"]) for p in parents]
                sql = shape.format(*parents, decoy=decoy, decoy_free=f"main.{parents[0]}")
                templated = shape.format(*spelled, decoy=decoy, decoy_free=f"main.{parents[0]}")
            by_hand.execute(f"create table {name} as {sql}")
            config = "{{ config(materialized='view') }}" if chance.random() < 0.3 else ""
            project.models(**{name: config + templated})
        project.build(threads=chance.randint(1, 4))
        assert project.published() == {name: by_hand.sql(f"from {name} order by all").fetchall() for name in names}
