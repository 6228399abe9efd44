"""The numba configuration that all kernels share."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numpy.typing import NDArray


def jit_compile[Function: Callable[..., Any]](
    *, inline: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that compiles with numba, without the GIL and with NumPy's error model.

    Machine code is cached in ``NUMBA_CACHE_DIR``, beside the source or in the home directory. If
    none of those is writable, every process recompiles the function.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "forceinline": inline}

    def compile_function(function: Function) -> Function:
        try:
            return cast(Function, njit(cache=True, **options)(function))
        except RuntimeError:  # numba has no writable cache directory
            return cast(Function, njit(**options)(function))

    return compile_function


def as_readonly(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
    """Return read-only views of `arrays`, so that a kernel is compiled for one signature.

    Ray deserializes arrays as read-only, and numba specializes on every argument's writability.
    """
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return views
