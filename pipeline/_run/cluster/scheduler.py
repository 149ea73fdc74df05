"""Every call to the Dask scheduler. None of them can hold up the driver for longer than its own deadline.

Dask's blocking calls wait for a frozen worker as long as it stays frozen. These run on the client's event loop, where
each can be given up alone.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import distributed

T = TypeVar("T")

_ASK_SECONDS = 5.0  # for a worker to answer a question
_GREETING_SECONDS = 10.0  # for a scheduler that has accepted the connection to take on a client
_MOST_CALLS = 32  # under way at once, each with a connection of its own


class TaskLostError(Exception):
    """Dask no longer has the task or its result."""


class RemoteTask:
    """A call on a worker. Once it has ``ended``, it has a ``result`` or an ``error``.

    Close it when those have been read, or to give it up.
    """

    def __init__(self) -> None:
        self.ended = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.watching: Future[None] = Future()

    def close(self) -> None:
        self.watching.cancel()
        self.result = None  # the task itself is in a cycle of references, and may stay for long


def connect(target: object, seconds: float) -> distributed.Client:
    """A new client. Dask's own timeout does not cover a scheduler that accepts the connection and then says nothing."""
    import distributed  # slow to import

    connected: Future[distributed.Client] = Future()

    def attempt() -> None:
        try:
            connected.set_result(distributed.Client(target, timeout=seconds, set_as_default=False))
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=attempt, name="marginbench-connect", daemon=True).start()
    if not wait([connected], seconds + _GREETING_SECONDS).done:
        raise TimeoutError("it does not answer")
    return connected.result()


class Scheduler:
    """The scheduler that a client is connected to."""

    def __init__(self, client: distributed.Client) -> None:
        self.client: Any = client  # on its event loop the calls are awaitable, which their annotations deny
        self._fetching = asyncio.Semaphore(_MOST_CALLS)

    @property
    def connected(self) -> bool:
        return self.client.status == "running"

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run it beside the driver. Cancelling the future ends it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)

    def submit(
        self, function: Callable[[T], Any], argument: T, worker: str, done: Callable[[RemoteTask], None]
    ) -> RemoteTask:
        """Call the function on that worker and no other, and hand the task to ``done`` once it has ended."""
        future, task = self.client.submit(function, argument, workers=[worker], pure=False), RemoteTask()
        task.watching = self.start(self._follow(future, task, done))
        return task

    async def _follow(self, future: distributed.Future, task: RemoteTask, done: Callable[[RemoteTask], None]) -> None:
        try:
            task.error = await future.exception()
            # Held until the task is closed, so that results which the driver has no time for stay on their workers.
            async with self._fetching:
                try:
                    task.result = None if task.error else await self._fetch(future)
                except Exception as error:
                    task.error = error
                task.ended = True
                done(task)
                await asyncio.Future()
        finally:
            future.release()

    async def _fetch(self, future: distributed.Future) -> Any:
        # Not by Client.gather, which joins the calls under way, so that all would wait for one frozen worker.
        with suppress(OSError):
            if future.status == "finished" and self.connected:
                response = await self.client.scheduler.gather(keys=[future.key])
                if response["status"] == "OK":
                    return response["data"][future.key]
        raise TaskLostError

    async def workers(self) -> dict[str, dict[str, Any]]:
        """Each worker's entry in ``Client.scheduler_info``, which would itself hide a failure behind an old list."""
        if not self.connected:
            raise OSError(f"the client is {self.client.status}")
        return (await self.client.scheduler.identity(n_workers=-1))["workers"]

    def ask(self, function: Callable[..., Any], workers: Collection[str], **arguments: Any) -> dict[str, Any]:
        """Run a function on the workers, and return the result or exception of each that answers in time.

        It must be a module's own function, which travels by name. Any other travels as bytecode, which another version
        of Python cannot run.
        """
        answers: dict[str, Any] = {}

        async def ask_together(addresses: list[str]) -> None:
            with suppress(OSError, TimeoutError):
                call = self.client.run(function, workers=addresses, on_error="return", **arguments)
                answers.update(await asyncio.wait_for(call, _ASK_SECONDS))

        async def ask_all() -> None:
            # A worker that does not answer keeps back the answers of its group, so a small cluster is asked one by one.
            addresses = sorted(workers)
            groups = (addresses[start::_MOST_CALLS] for start in range(min(len(addresses), _MOST_CALLS)))
            await asyncio.gather(*map(ask_together, groups))

        if self.connected:
            self.start(ask_all()).result()
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}
