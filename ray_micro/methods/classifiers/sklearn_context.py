"""A thread-safe context for repeated scikit-learn fits."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_warning_filters = ExitStack()
_active_count = 0


@contextmanager
def use_sklearn_fit_settings() -> Iterator[None]:
    """Skip scikit-learn's redundant validation, and suppress two of its warnings.

    A fit that reaches its iteration limit is cross-validated like any other, and classes of one or
    two samples are valid. Warning filters are process-wide, so the first thread to enter sets them
    and the last to exit restores them.
    """
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    global _active_count
    with _lock:
        if not _active_count:
            _warning_filters.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
        _active_count += 1
    try:
        with config_context(assume_finite=True, skip_parameter_validation=True):
            yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                _warning_filters.close()
