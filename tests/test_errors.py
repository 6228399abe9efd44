import pickle

import pytest

from ray_micro import InputError
from ray_micro.messages import Sensitive
from ray_micro.readers.loader import NoMatrixError


def reraise_through_pickle(error):
    return pickle.loads(pickle.dumps(error))


def reraise_through_ray(error):
    from ray.exceptions import RayError, RayTaskError

    serialized = RayTaskError("task", "traceback", error).to_bytes()
    return RayError.from_bytes(serialized).as_instanceof_cause()


@pytest.mark.parametrize("error_type", [InputError, NoMatrixError])
@pytest.mark.parametrize("reraise", [reraise_through_pickle, reraise_through_ray])
def test_error_from_worker_keeps_type_code_and_sensitive_fields(error_type, reraise):
    error = reraise(error_type(t"Invalid cell {Sensitive('7.2x')}.", code="invalid_cell"))
    assert isinstance(error, error_type)
    assert error.code == "invalid_cell"
    assert error.message == "Invalid cell 7.2x."
    assert error.message.to_redacted_text() == "Invalid cell (a value)."
