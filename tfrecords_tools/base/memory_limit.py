"""Gives one message when a binary does not fit under `ulimit -v` or `ulimit -d`.

Under such a limit any allocation can fail. Native libraries then abort with a stack trace, which
no Python code in the same process can catch. So a binary that has a limit forks: the child does
the work, and the parent waits to explain a crash. Without a limit nothing here has any effect.
"""

import contextlib
import ctypes
import mmap
import os
import re
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from typing import IO, NoReturn

from tfrecords_tools.base.errors import UserError

# How a failed allocation reads once Python, the loader or a library has turned it into an error.
_SYMPTOMS = re.compile(
    r"MemoryError|SystemError|ResourceExhaustedError|BrokenProcessPool|bad_alloc|[Oo]ut of memory"
    r"|[Cc]annot allocate memory|failed to map segment|cannot map zero-fill pages"
    r"|can't start new thread|could not (create|execute) a primitive"
)
_PR_SET_PDEATHSIG = 1  # From Linux's prctl.h.


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Runs the block, and names the memory limit if that stops it. For a binary's main only."""
    limits = _limits()
    # A fork would leave behind any threads that are already running.
    if not limits or threading.active_count() > 1 or "tensorflow" in sys.modules:
        yield
        return
    advice = (
        f"This process is limited to {limits}. Raise that limit or remove it. It counts the memory "
        "that is reserved, which is far more than is used."
    )
    native_log = tempfile.TemporaryFile()  # noqa: SIM115 (It stays open until the process ends.)
    unwound = mmap.mmap(-1, 1)  # Shared: the child sets it if Python, not a crash, ends the block.
    _fork(native_log, unwound, advice)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        is_memory = _SYMPTOMS.search("".join(traceback.format_exception_only(error)))
        # OpenBLAS interrupts its own process when it cannot start a thread.
        if is_memory or b"pthread_create failed" in _read(native_log):
            cause = error if isinstance(error, UserError) else "Out of memory."
            raise UserError(f"{cause} {advice}") from error
        raise
    finally:
        unwound[0] = 1


def _limits() -> str:
    """The limits in force, such as "2,048 MB by ulimit -v", or "" if there are none."""
    if sys.platform != "linux":
        return ""
    import resource

    limits = {"-v": resource.RLIMIT_AS, "-d": resource.RLIMIT_DATA}
    return " and ".join(
        f"{size >> 20:,} MB by ulimit {flag}"
        for flag, kind in limits.items()
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    )


def _fork(native_log: IO[bytes], unwound: mmap.mmap, advice: str) -> None:
    """Returns in the child only, whose native code now writes its errors to `native_log`."""
    sys.stdout.flush()
    sys.stderr.flush()
    awaited = {signal.SIGCHLD, signal.SIGINT, signal.SIGTERM}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, none would be sent.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        _report(_wait(child, awaited), _read(native_log), bool(unwound[0]), advice)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Killing the parent kills the job.
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
        os.dup2(native_log.fileno(), 2)


def _wait(child: int, awaited: set[signal.Signals]) -> int:
    """Passes signals on until the child ends. Returns its status, or minus its fatal signal."""
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif received.si_pid:  # A terminal's Ctrl-C has no sender, and the child has had it too.
            os.kill(child, received.si_signo)


def _report(status: int, native_log: bytes, unwound: bool, advice: str) -> NoReturn:
    crashes = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP)
    if not unwound and (status > 0 or -status in crashes):
        # The first line break ends any progress bar that the child left unfinished.
        print(
            f"\nError: A library crashed, most likely for lack of memory. {advice} "
            "TF_CPP_MIN_LOG_LEVEL=0 shows the library's own report.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)
    if not status:  # After a failure, the child's own message is the only one.
        os.write(2, native_log)
    os._exit(status if status >= 0 else 128 - status)


def _read(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), 1 << 16, 0)
