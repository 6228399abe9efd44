import pytest

from ray_micro.readers import read_expression


@pytest.fixture
def write(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def write_file(content, name="matrix.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read(write):
    """Return a `read_expression` that takes file contents instead of paths."""

    def read_content(content, samples=None, **options):
        table_path = None if samples is None else write(samples, "table.txt")
        return read_expression(write(content), samples=table_path, **options)

    return read_content
