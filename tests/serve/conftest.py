import pytest

from tests.browsers import launch_firefox
from tests.cluster import harness
from tests.cluster.conftest import env, study  # noqa: F401


@pytest.fixture(scope="session")
def model_directory(study):  # noqa: F811
    output_directory = study.matrix.with_name("run")
    harness.run_command(
        [*harness.RAY_MICRO, *study.build_train_arguments(output_directory, "--engine", "local")]
    )
    return output_directory


@pytest.fixture(scope="session")
def firefox_page():
    with launch_firefox() as page:
        yield page
