"""A small binary under a memory limit. It fails in each of the ways that libraries do."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")

BINARY = """
import dataclasses, os, resource, signal, sys, threading, time
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError

@dataclasses.dataclass(frozen=True)
class Options:
    code: str = cli.flag("", "What to run.")

if kind := getattr(resource, sys.argv.pop(1), None):
    resource.setrlimit(kind, (2**29, 2**29))
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cli.run(Options, lambda options: exec(options.code))
"""


def start(code, limit="RLIMIT_AS"):
    command = [sys.executable, "-c", BINARY, limit, f"--code={code}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


@pytest.mark.parametrize(("limit", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
@pytest.mark.parametrize(
    "code",
    [
        "bytearray(2**30)",
        "raise UserError('Out of memory. Lower --batch_size.')",
        "threading.stack_size(2**30); threading.Thread().start()",
        "os.write(2, b'*** Check failure stack trace: ***\\n'); os.abort()",
        "os.write(2, b'Memory allocation still failed, giving up.\\n'); os._exit(1)",
        "os.write(2, b'pthread_create failed\\n'); signal.raise_signal(signal.SIGINT)",
    ],
)
def test_a_failed_allocation_gives_one_message_that_names_the_limit(code, limit, flag):
    status, _, errors = result(start(code, limit))
    (message,) = errors.strip().splitlines()
    assert status == 1 and message.startswith("Error: ") and f"512 MB by ulimit {flag}" in message


@pytest.mark.parametrize(
    "code",
    [
        "print('out'); print('bar', file=sys.stderr); os.write(2, b'native\\n')",
        "sys.exit(3)",
        "raise UserError('A mistake.')",
        "signal.raise_signal(signal.SIGINT)",
    ],
)
def test_a_job_that_fits_ends_as_it_does_without_a_limit(code):
    assert result(start(code)) == result(start(code, "none"))


def test_a_bug_is_not_blamed_on_the_limit():
    status, _, errors = result(start("1 / 0"))
    assert status == 1 and "ZeroDivisionError" in errors and "ulimit" not in errors


@pytest.mark.parametrize(
    ("name", "status", "output"),
    [("SIGTERM", 143, "tidied\n"), ("SIGINT", 130, "tidied\n"), ("SIGKILL", -9, "")],
)
def test_signals_reach_the_job(name, status, output):
    # The sleeps are short, because Python leaves a signal that comes just before one until it ends.
    job = "print('ready', flush=True); [time.sleep(0.05) for _ in range(4000)]"
    process = start(f"try: {job}\nfinally: print('tidied')")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(getattr(signal, name))
    assert result(process)[:2] == (status, output)  # The pipes close only when the job has ended.
