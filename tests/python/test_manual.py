"""Runs every command and sample of the README and docs/, and follows every link between the pages.

A page starts in a copy of tests/fixtures/manual/shop/, with any files of pages/<its name>/ there laid over it. If
pages/<its name>.py exists, its `arrange(reader, request)` then sets up whatever else the page takes for granted.
"""

import re
import runpy
import shutil

import pytest
from harness import REPOSITORY
from reading import Reader, sections_of

FIXTURES = REPOSITORY / "tests" / "fixtures" / "manual"
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def name_of(page):
    return page.stem.lower().replace("-", "_")


def cases_with_samples():
    return [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.spark] if page.stem == "spark" else [])
        for page in PAGES
        if sections_of(page.read_text())
    ]


@pytest.mark.parametrize("page", cases_with_samples())
def test_a_page_does_what_it_says(page, tmp_path, request):
    reader = Reader(shutil.copytree(FIXTURES / "shop", tmp_path / "shop"))
    own = FIXTURES / "pages" / name_of(page)
    if own.is_dir():
        shutil.copytree(own, reader.folder, dirs_exist_ok=True)
    if own.with_suffix(".py").exists():
        runpy.run_path(own.with_suffix(".py"))["arrange"](reader, request)
    reader.follow(page.read_text())


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=name_of)
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_links_every_page_and_example():
    readme = (REPOSITORY / "README.md").read_text()
    wanted = [*PAGES[1:], *(REPOSITORY / "docs" / "examples").iterdir()]
    assert [path.name for path in wanted if f"({path.relative_to(REPOSITORY)}" not in readme] == []


@pytest.mark.parametrize(
    "block",
    [
        "sh\netl-sql show no_such_table",
        "sh\netl-sql build  # exits with 1",
        "console\n$ echo one\ntwo",
        "console\n$ printf 'one\\ntwo'\none",
        "sql\n-- models/wrong.sql\nselect no_such_column from orders",
        "yaml\n# project.yml\nno_such_setting: 1",
        "console\n$ etl-sql build\n...\n9 built in 0.1 s. Published.",
        "sql\nselect 1",
        "python\nimport etl_sql; etl_sql.no_such_command()",
    ],
)
def test_a_wrong_sample_is_noticed(block, tmp_path):
    reader = Reader(shutil.copytree(FIXTURES / "shop", tmp_path / "shop"))
    with pytest.raises(AssertionError):
        reader.follow(f"# Page\n\n```{block}\n```\n")
