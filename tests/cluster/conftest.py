import pytest

from tests.cluster import harness


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    return harness.Study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def env():
    with harness.create_private_environment() as env:
        yield env
