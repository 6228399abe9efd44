"""The local engine's forked workers, for work that holds the GIL too long to scale on threads.

A forked worker starts in milliseconds, with the libraries and the matrix already loaded. The
parent evaluates items too, which ``ProcessPoolExecutor`` does not allow: its first batch reports
progress directly, and its final model is never pickled.
"""

import ctypes
import io
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.

_logger = logging.getLogger("ray_micro")


def can_fork() -> bool:
    """Return whether this is Linux's main thread. Apple's libraries are not fork-safe."""
    return sys.platform == "linux" and threading.current_thread() is threading.main_thread()


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    connection: Connection


@dataclass(frozen=True)
class _WorkerFailure:
    error: Exception


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int
) -> Generator[Result]:
    """Yield ``function(item)`` for `items` in order, from up to `process_count` processes.

    Items are assigned round-robin, starting with the calling process. An exception in a worker is
    raised here. If a worker cannot start or is killed, a warning is logged and the calling process
    evaluates its remaining items. Closing the generator kills the workers.
    """
    with ExitStack() as cleanup:
        _reset_ignored_sigchld(cleanup)
        workers: dict[int, _Worker] = {}
        try:
            for rank in range(1, min(process_count, len(items))):
                workers[rank] = _start_worker(cleanup, function, items[rank::process_count])
        except OSError as error:
            _logger.warning(
                "Cannot start a worker process (%s). The main process takes over its work.", error
            )
        for index, item in enumerate(items):
            rank = index % process_count
            if rank not in workers:
                yield function(item)
                continue
            try:
                outcome = workers[rank].connection.recv()
            except EOFError, OSError:
                _log_worker_exit(workers.pop(rank).process)
                outcome = function(item)
            if isinstance(outcome, _WorkerFailure):
                raise outcome.error
            yield outcome


def _reset_ignored_sigchld(cleanup: ExitStack) -> None:
    """Undo an inherited SIG_IGN, under which exit codes are lost and process ids are reused."""
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        cleanup.callback(signal.signal, signal.SIGCHLD, signal.SIG_IGN)


def _start_worker[Item](
    cleanup: ExitStack, function: Callable[[Item], object], items: Sequence[Item]
) -> _Worker:
    """Fork a process that evaluates `items`, and is killed when `cleanup` closes."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    cleanup.enter_context(receiver)
    process = context.Process(target=_run_worker, args=(function, items, sender, os.getpid()))
    # Python warns about other threads, which are idle or hash files, and share no lock with it.
    with sender, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    cleanup.callback(_stop_worker, process)
    return _Worker(process, receiver)


def _stop_worker(process: BaseProcess) -> None:
    process.kill()
    process.join()
    process.close()


def _log_worker_exit(process: BaseProcess) -> None:
    process.join()
    _logger.warning(
        "Worker process %d exited with code %d before it finished, possibly for lack of memory. "
        "The main process takes over its work.",
        process.pid,
        process.exitcode,
    )


def _run_worker[Item](
    function: Callable[[Item], object], items: Sequence[Item], sender: Connection, parent_pid: int
) -> None:
    # The progress bar's thread may have held the streams' locks at the time of the fork.
    sys.stdout = io.StringIO()
    sys.stderr = io.StringIO()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # The parent exited before the prctl call.
        return
    try:
        for item in items:
            sender.send(function(item))
    except Exception as error:
        sender.send(_WorkerFailure(_to_picklable(error)))


def _to_picklable(error: Exception) -> Exception:
    """Return a copy of `error`, or a `RuntimeError`, with the worker's traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    frames = "".join(traceback.format_tb(error.__traceback__))
    copy.add_note(f"Traceback in worker process {os.getpid()}:\n{frames}")
    return copy
