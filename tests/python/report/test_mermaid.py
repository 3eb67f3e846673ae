from etl_sql.core.secrets import Secrets
from etl_sql.project.loader import load_project
from etl_sql.report.mermaid import mermaid


def chart(project, *selectors):
    loaded = load_project(project.root, None, {}, Secrets())
    return [line.strip() for line in mermaid(loaded, loaded.graph.select(selectors or ["*"])).splitlines()]


def shop(project):
    project.write({"seeds/raw.csv": "id\n1\n", "tests/none_lost.sql": "from raw__rejects"}).models(end="from raw")
    return project.configure("""
        seeds: {raw: {rules: [{name: positive, check: id > 0}]}}
        exports: [{model: end, to: out/end.csv}]
    """)


def test_tests_and_unread_rejects_are_left_out(project):
    assert chart(shop(project)) == ["flowchart LR", 'n1[("raw")]', 'n2["end"]', 'n3(["end"])', "n1 --> n2", "n2 --> n3"]


def test_only_arrows_between_chosen_nodes_are_drawn(project):
    assert chart(shop(project), "end+") == ["flowchart LR", 'n1["end"]', 'n2(["end"])', "n1 --> n2"]


def test_rejects_that_a_model_reads_join_it_to_their_table(project):
    shop(project).models(losses="from raw__rejects")
    assert chart(project, "raw", "losses")[2:] == ['n2["raw__rejects"]', 'n3["losses"]', "n1 --> n2", "n2 --> n3"]


def test_any_name_stays_text(project):
    project.models(m="select 1").configure("""exports: [{model: m, to: m.csv, name: "_a_ \\"]<b>#1;`é\\n%%"}]""")
    assert chart(project)[2] == 'n2(["#95;a#95;#32;#34;#93;#60;b#62;#35;1#59;#96;é#10;#37;#37;"])'
