import pytest

pytest.register_assert_rewrite("harness")

from harness import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    # Every test also proves that spaces and quotes in the path do no harm.
    return Project(tmp_path / "Ann's [new] shop")
