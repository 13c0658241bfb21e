"""Worker processes for CPU-bound work that would stall the event loop.

A thread would hold the GIL through each regular expression and garbage collection, and could not be cancelled.
"""

import asyncio
import os
import pickle
import signal
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from evenhand.errors import EvenhandError

_LENGTH_PREFIX = struct.Struct("!Q")
_MAX_WORKER_COUNT = 4
_NICENESS = 10
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from evenhand.pipeline.workers import serve_calls; serve_calls()"


class WorkerExitedError(EvenhandError):
    """A worker process exited before it returned a result."""


class WorkerPool:
    """Runs functions in up to `max_worker_count` processes, which start on demand."""

    def __init__(self, max_worker_count: int | None = None, timeout_seconds: float = 30.0) -> None:
        default_count = max(2, min(_MAX_WORKER_COUNT, os.cpu_count() or 1))
        self._semaphore = asyncio.Semaphore(max_worker_count or default_count)
        self._timeout_seconds = timeout_seconds
        self._processes: set[asyncio.subprocess.Process] = set()
        self._idle_processes: list[asyncio.subprocess.Process] = []

    async def run_function[*Ts, T](self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Return `function(*arguments)`, or raise its exception. The function and all values must be picklable.

        Cancellation kills the worker. So does `timeout_seconds`, which includes queueing and raises `TimeoutError`.
        """
        async with asyncio.timeout(self._timeout_seconds), self._semaphore:
            payload = await asyncio.to_thread(pickle.dumps, (function, arguments))
            process = await self._acquire_process()
            try:
                response = await _exchange_payloads(process, payload)
            except BaseException:
                await self._kill_process(process)
                raise
            self._idle_processes.append(process)
        # Constructors written in Python let the thread give up the GIL.
        result, error = await asyncio.to_thread(pickle.loads, response)
        if error is not None:
            raise error
        return cast(T, result)

    async def aclose(self) -> None:
        self._idle_processes.clear()
        await asyncio.gather(*map(self._kill_process, list(self._processes)))

    async def _acquire_process(self) -> asyncio.subprocess.Process:
        while self._idle_processes:
            process = self._idle_processes.pop()
            if process.returncode is None:
                return process
            self._processes.discard(process)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", _BOOTSTRAP, *sys.path, stdin=pipe, stdout=pipe, limit=2**20
        )
        self._processes.add(process)
        return process

    async def _kill_process(self, process: asyncio.subprocess.Process) -> None:
        self._processes.discard(process)
        with suppress(ProcessLookupError):
            process.kill()
        # Unread output would keep the pipe, and so the transport, open.
        assert process.stdout
        with suppress(RuntimeError):
            await process.stdout.read()
        await process.wait()


async def _exchange_payloads(process: asyncio.subprocess.Process, payload: bytes) -> bytes:
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.writelines([_LENGTH_PREFIX.pack(len(payload)), payload])
        await process.stdin.drain()
        (length,) = _LENGTH_PREFIX.unpack(await process.stdout.readexactly(_LENGTH_PREFIX.size))
        return await process.stdout.readexactly(length)
    except (ConnectionError, asyncio.IncompleteReadError):
        raise WorkerExitedError(f"Worker process {process.pid} exited during a call.") from None


def serve_calls() -> None:
    """Answer the calls on standard input until the parent process closes it. This is a worker's main loop."""
    os.nice(_NICENESS)
    # Ctrl-C reaches the whole process group, and the parent still drains its requests.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    while prefix := requests.read(_LENGTH_PREFIX.size):
        response = _execute_call(requests.read(*_LENGTH_PREFIX.unpack(prefix)))
        responses.writelines([_LENGTH_PREFIX.pack(len(response)), response])
        responses.flush()


def _execute_call(payload: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(payload)
        return pickle.dumps((function(*arguments), None))
    except Exception as error:  # noqa: BLE001
        return pickle.dumps((None, error))
