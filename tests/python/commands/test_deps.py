import io
import os
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
import yaml
from web import Reply, in_turn

import etl_sql
from etl_sql.commands.deps import archives

TOKEN = "s3cr3tT0kenOfTheUser99"


def archive(files, links=(), link_type=tarfile.SYMTYPE, packing="gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{packing}") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        for name, target in dict(links).items():
            member = tarfile.TarInfo(name)
            member.type = link_type
            member.linkname = target
            tar.addfile(member)
    return packed.getvalue()


class Hub:
    def __init__(self, web):
        self.web = web
        self.listings = {}

    def publish(self, name, *versions, needs=(), **more):
        listing = self.listings.setdefault(name, {"versions": {}})
        self.web.routes[f"/api/v1/{name}.json"] = lambda _: listing
        for version in versions:
            files = {"top/dbt_project.yml": f"name: {name.partition('/')[2]}", "top/version": version}
            self.web.routes[f"/{name}/{version}"] = in_turn(archive(files))
            downloads = {"tarball": self.web.url(f"/{name}/{version}")}
            listing["versions"][version] = {"downloads": downloads, "packages": list(needs), **more}


@pytest.fixture(autouse=True)
def hub(web, monkeypatch):
    monkeypatch.setenv("DBT_PACKAGE_HUB_URL", web.url("/"))
    hub = Hub(web)
    hub.publish("a/utils", "0.9.0", "1.0.0", "1.10.0", "1.2.0", "2.0.0-rc.2", "2.0.0-rc.10")
    return hub


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Ann", "-c", "user.email=ann@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    git(folder, "init", "-b", "main")
    commit(folder, {"dbt_project.yml": "name: kit", "version": "1", "sub/dbt_project.yml": "name: part"})
    git(folder, "tag", "-a", "v1", "-m", "First")
    commit(folder, {"version": "2"})
    return folder


def ask(project, *entries):
    return project.write({"packages.yml": "packages:\n" + "".join(f"  - {entry}\n" for entry in entries)})


def installed(project):
    """Each folder in dbt_packages/, and its version if it has one."""
    folders = (project.root / "dbt_packages").iterdir()
    return {path.name: (path / "version").read_text() if (path / "version").exists() else None for path in folders}


def deps(project, *entries, **options):
    etl_sql.deps(ask(project, *entries).root, **options)
    return installed(project)


def lock(project):
    return (project.root / "package-lock.yml").read_text()


def refusal(project, *entries):
    with pytest.raises(etl_sql.EtlError) as caught:
        deps(project, *entries)
    return str(caught.value)


@pytest.mark.parametrize(
    ("settings", "version"),
    [
        ("version: 1.0.0", "1.0.0"),
        ("version: '>=1.0.0'", "1.10.0"),
        ("version: ['>0.9.0', '<=1.2.0']", "1.2.0"),
        ("version: '>=1.0.0', install-prerelease: true", "2.0.0-rc.10"),
        ("version: '<2.0.0', install_prerelease: true", "1.10.0"),
        ("version: 2.0.0-rc.2", "2.0.0-rc.2"),
        ("""version: "{{ var('v') }}" """, "0.9.0"),
    ],
)
def test_the_newest_version_that_suits_is_taken(project, settings, version):
    assert deps(project, f"{{package: a/utils, {settings}}}", vars="{v: 0.9.0}") == {"utils": version}


def test_a_version_for_another_dbt_is_passed_over(project, hub):
    hub.publish("a/utils", "3.0.0", require_dbt_version=[">=2.0.0"])
    assert deps(project, "{package: a/utils, version: '>=1.0.0'}") == {"utils": "1.10.0"}
    assert "not for dbt 1.11: 3.0.0" in refusal(project, "{package: a/utils, version: 3.0.0}")


def test_packages_bring_theirs_and_a_conflict_names_both_sides(project, hub):
    hub.publish("a/top", "1.0.0", needs=[{"package": "a/utils", "version": [">=1.0.0", "<1.5.0"]}])
    top = "{package: a/top, version: 1.0.0}"
    assert deps(project, top, "{package: a/utils, version: '>0.1.0'}") == {"top": "1.0.0", "utils": "1.2.0"}
    message = refusal(project, top, "{package: a/utils, version: 0.9.0}")
    assert "packages.yml:3 asks for 0.9.0\n  a/top 1.0.0 asks for >=1.0.0, <1.5.0" in message


def test_a_version_that_is_given_up_takes_its_needs_with_it(project, hub):
    hub.publish("a/mid", "1.0.0")
    hub.publish("a/mid", "2.0.0", needs=[{"package": "a/utils", "version": "0.9.0"}])
    hub.publish("a/top", "1.0.0", needs=[{"package": "a/mid", "version": "<2.0.0"}])
    entries = [f"{{package: a/{name}, version: '>=1.0.0'}}" for name in ("mid", "top", "utils")]
    assert deps(project, *entries) == {"mid": "1.0.0", "top": "1.0.0", "utils": "1.10.0"}


def test_a_renamed_package_is_one_package(project, hub):
    hub.publish("old/utils", "0.9.0")
    hub.listings["old/utils"]["redirectnamespace"] = "a"
    old = "{package: old/utils, version: '>=0.9.0'}"
    assert "old/utils is now called a/utils" in ask(project, old).cli("deps").stderr
    assert installed(project) == {"utils": "0.9.0"}
    assert deps(project, old, "{package: a/utils, version: 1.0.0}") == {"utils": "1.0.0"}
    assert "old/utils" not in lock(project)


def test_the_lock_holds_until_an_upgrade_or_an_edit(project, hub, repository):
    entries = ["{package: a/utils, version: '>=1.0.0'}", f"{{git: '{repository}', revision: main}}"]
    deps(project, *entries)
    project.write({"package-lock.yml": "# A note.\n" + lock(project)})
    hub.publish("a/utils", "1.11.0")
    commit(repository, {"version": "3"})
    assert deps(project, *entries) == {"utils": "1.10.0", "kit": "2"}
    assert lock(project).startswith("# A note.")
    assert deps(project, *entries, upgrade=True) == {"utils": "1.11.0", "kit": "3"}
    assert deps(project, "{package: a/utils, version: '<1.5.0'}") == {"utils": "1.2.0"}


def test_the_lock_is_the_one_that_dbt_writes(project, hub):
    hub.publish("a/top", "1.0.0")
    deps(project, "{package: a/top, version: 1.0.0}", "{package: a/utils, version: '>0.1.0'}")
    by_dbt = (
        "packages:\n  - name: top\n    package: a/top\n    version: 1.0.0\n"
        "  - name: utils\n    package: a/utils\n    version: 1.10.0\n"
        "sha1_hash: e60ae804770fd02ed752c0d21153d44094f5eec5\n"
    )
    assert lock(project) == by_dbt
    etl_sql.deps(project.write({"package-lock.yml": by_dbt.replace("1.10.0", "1.0.0")}).root)
    assert installed(project)["utils"] == "1.0.0"
    assert "deps --upgrade" in project.write({"package-lock.yml": "packages: ["}).error("deps")


def test_git_revisions_and_subdirectories(project, repository):
    first = git(repository, "rev-parse", "v1^{commit}")
    for revision in ("v1", first, first[:9]):
        assert deps(project, f"{{git: ../repository, revision: '{revision}'}}") == {"kit": "1"}
        assert yaml.safe_load(lock(project))["packages"] == [{"git": "../repository", "name": "kit", "revision": first}]
    assert deps(project, "git: ../repository", "{git: ../repository, subdirectory: sub}") == {"kit": "2", "part": None}
    assert "follows a branch" in project.cli("deps").stderr
    assert ask(project, "{git: ../repository, warn-unpinned: false}").cli("deps").stderr == ""
    assert "has no revision 'v9'" in refusal(project, "{git: ../repository, revision: v9}")
    assert "has no folder 'none'" in refusal(project, "{git: ../repository, subdirectory: none}")
    assert "several revisions" in refusal(project, *(f"{{git: ../repository, revision: {r}}}" for r in ("v1", "main")))


def test_a_git_hook_s_repository_is_left_alone(project, repository, monkeypatch):
    index = (repository / ".git/index").read_bytes()
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
    assert deps(project, "{git: ../repository, revision: v1}") == {"kit": "1"}
    assert (repository / ".git/index").read_bytes() == index


def test_a_local_package_is_a_link_and_brings_its_own(project):
    ask(project, "{package: a/utils, version: 1.0.0}").write(
        {
            "dbt_project.yml": "name: shop",
            "checks/dbt_project.yml": "name: checks\npackages-install-path: vendor/dbt",
            "checks/dependencies.yml": "packages: [{local: ../}]",
            "checks/models/a.sql": "select 1",
        }
    )
    for _ in range(2):
        result = etl_sql.deps(project.root / "checks/models")
    assert [(step.name, step.reason) for step in result.steps] == [("shop", "../"), ("utils", "a/utils 1.0.0")]
    assert (project.root / "checks/vendor/dbt/shop").readlink() == project.root
    assert os.listdir(project.root / "checks/vendor") == ["dbt"]


def test_a_tarball_goes_by_its_own_name_and_is_tried_again(project, web):
    files = {"dbt_project.yml": "name: own", "packages.yml": "packages: [{package: a/utils, version: 1.0.0}]"}
    web.routes["/x.tgz"] = in_turn(Reply(status=503), archive(files, {"version": "packages.yml"}, tarfile.LNKTYPE))
    found = deps(project, f"{{tarball: '{web.url('/x.tgz')}', name: other}}")
    assert found == {"own": files["packages.yml"], "utils": "1.0.0"}


def test_what_is_no_longer_asked_for_goes_and_other_files_stay(project):
    deps(project, "{package: a/utils, version: 1.0.0}")
    project.write({"dbt_packages/.gitkeep": "", "packages.yml": "packages: []"})
    assert project.json("deps")["steps"] == []
    assert installed(project) == {".gitkeep": None}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("private: a/b", "`private` packages are not supported"),
        ("{local: .}\nprojects: [{name: other}]", "`projects` is not supported"),
        ("svn: x", "This package has `svn`"),
        ("{package: a/utils}", "'version' is missing"),
        ("{package: a/utils, version: 1.0}", "'1.0' is not a version"),
        ("{package: a/utils, version: 1.0.0, revision: x}", "no setting 'revision'"),
        ("{package: a/none, version: 1.0.0}", "has no package a/none"),
        ("{package: ../x, version: 1.0.0}", "OWNER/NAME"),
        ("local: nowhere", "there is no nowhere/dbt_project.yml"),
        ("local: dbt_packages/mine", "inside dbt_packages/"),
        ("local: same", "named 'shop', as the project is"),
        ("local: odd", "needs a `name`"),
        ("local: twin\n  - {package: a/utils, version: 1.0.0}", "Two packages are named 'utils'"),
        ("git: '--upload-pack=touch made'", "not the address of a package"),
        ("git: 'ext::touch made'", "git cannot get"),
        ("{git: ., revision: --upload-pack=x}", "not a branch, a tag or a commit"),
        ("{git: ., subdirectory: ../x}", "inside the repository"),
        ("""git: "{{ env_var('NO_SUCH_VARIABLE') }}" """, "NO_SUCH_VARIABLE is not set"),
    ],
)
def test_refusals(project, entry, message):
    names = {"dbt_packages/mine": "mine", "same": "shop", "odd": "../up", "twin": "utils"}
    project.write({f"{folder}/dbt_project.yml": f"name: {name}" for folder, name in names.items()})
    assert message in refusal(project, entry)
    assert installed(project) == {"mine": None} and not (project.root / "made").exists()


def test_the_project_s_own_folder_is_never_replaced(project):
    project.write({"dbt_project.yml": "name: shop\npackages-install-path: ."})
    assert "holds the project itself" in refusal(project, "{package: a/utils, version: 1.0.0}")


def serve_repository(web, repository):
    """Serves a repository as plain files, which git reads only whole."""
    git(repository, "update-server-info")
    for path in (repository / ".git").rglob("*"):
        if path.is_file():
            web.routes[f"/kit.git/{path.relative_to(repository / '.git')}"] = in_turn(path.read_bytes())


@pytest.mark.parametrize("login", ["{{ env_var('DBT_ENV_SECRET_GIT') }}", TOKEN, f"ann:{TOKEN}"])
def test_a_token_reaches_neither_the_lock_nor_a_message(project, web, repository, monkeypatch, login):
    monkeypatch.setenv("DBT_ENV_SECRET_GIT", TOKEN)
    serve_repository(web, repository)
    web.routes["/x.tgz"] = in_turn(archive({"x/dbt_project.yml": "name: x"}))
    origin = web.origin.replace("://", f"://{login}@")
    ask(project, f'git: "{origin}/kit.git"', f'{{tarball: "{origin}/x.tgz?token={login}", name: x}}')
    said = project.cli("deps", "--json").output
    commit(repository, {"version": "3"})
    serve_repository(web, repository)
    said += project.cli("deps").output
    assert installed(project) == {"kit": "2", "x": None} and TOKEN in web.requests[-1].target
    for entry in (f'git: "{origin}/none.git"', f'tarball: "{origin}/none"', f'{{git: "{origin}/kit.git", tag: 1}}'):
        outcome = ask(project, entry).cli("deps")
        assert outcome.exit_code
        said += outcome.output
    assert TOKEN not in said + lock(project)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (archive({"../../../../out": ""}), "outside its own folder"),
        (archive({}, {"x/copy": "../../../../project.yml"}, tarfile.LNKTYPE), "outside its own folder"),
        (archive({"x/up/out": ""}, {"x/up": "../../../../.."}), "a link in the place of other files"),
        (archive({}, {"up": "../../../..", "up/out": "."}), "a link in the place of other files"),
        (archive({"x/big": "0" * 2**21}), "larger than the limit of 1 MB"),
        (archive({"x/big": "0" * 2**21}, packing="xz"), "larger than the limit of 1 MB"),
        (archive({"x/readme": ""}), "not a package"),
        (b"<html>", "not a sound tar archive"),
    ],
    ids=range(8),
)
def test_a_bad_archive_leaves_everything_as_it_was(project, web, monkeypatch, body, message):
    monkeypatch.setattr(archives, "MOST_BYTES", 2**20)
    deps(project, "{package: a/utils, version: 1.0.0}")
    before = (sorted(project.root.parent.rglob("*")), lock(project))
    web.routes["/x.tgz"] = in_turn(body)
    assert message in refusal(project, "{package: a/utils, version: 1.2.0}", f"tarball: {web.url('/x.tgz')}")
    assert (sorted(project.root.parent.rglob("*")), lock(project)) == before
    assert installed(project) == {"utils": "1.0.0"}


def test_only_links_that_stay_inside_a_package_are_kept(project, web):
    links = {"x/version": "real", "x/outward": str(project.root / "project.yml"), "x/up": ".."}
    web.routes["/x.tgz"] = in_turn(archive({"x/dbt_project.yml": "name: x", "x/real": "7"}, links))
    assert deps(project, f"tarball: {web.url('/x.tgz')}") == {"x": "7"}
    assert sorted(os.listdir(project.root / "dbt_packages/x")) == ["dbt_project.yml", "real", "version"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_download_leaves_the_earlier_packages(project, web, ending):
    deps(project, "{package: a/utils, version: 1.0.0}")
    reached = threading.Event()
    web.routes["/a/utils/1.2.0"] = lambda _: reached.set() or web.closing.wait()
    process = ask(project, "{package: a/utils, version: 1.2.0}").start("deps")
    assert reached.wait(30)
    process.send_signal(ending)
    process.communicate()
    assert installed(project) == {"utils": "1.0.0"} and "1.0.0" in lock(project)
    assert deps(project, "{package: a/utils, version: 0.9.0}") == {"utils": "0.9.0"}
    assert not list(project.root.glob(".*"))


@pytest.mark.parametrize(("method", "target"), [("rename", "dbt_packages"), ("replace", "package-lock.yml")])
def test_an_interrupted_swap_is_taken_back(project, monkeypatch, method, target):
    deps(project, "{package: a/utils, version: 1.0.0}")
    real = getattr(Path, method)

    def interrupted(path, to):
        if to.name == target:
            monkeypatch.setattr(Path, method, real)
            raise KeyboardInterrupt
        return real(path, to)

    monkeypatch.setattr(Path, method, interrupted)
    assert ask(project, "{package: a/utils, version: 1.2.0}").cli("deps").exit_code == 130
    assert installed(project) == {"utils": "1.0.0"} and "1.0.0" in lock(project)


def test_a_build_loads_none_of_it(project):
    script = "import sys, etl_sql; etl_sql.build(); print([name for name in sys.modules if 'commands.deps' in name])"
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True)
    assert done.stdout == "[]\n"
