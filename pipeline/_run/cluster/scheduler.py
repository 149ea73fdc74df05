"""Every call to the Dask scheduler. None of them can hold up the driver for longer than its own deadline.

Dask's own calls wait for a frozen worker as long as it stays frozen. These run on the client's event loop, where each
can be given up alone. pyproject.toml bounds Dask's version for the sake of this module.
"""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import distributed

T = TypeVar("T")

_ASK_SECONDS = 5.0  # for a worker to answer a question
_GREETING_SECONDS = 10.0  # for a scheduler that has accepted the connection to take on a client
_MOST_CALLS = 32  # under way at once, each with a connection of its own


class TaskLostError(Exception):
    """Dask no longer has the task or its result."""


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    """A worker as the scheduler knows it.

    Attributes:
        last_seen: When its latest heartbeat arrived, by the scheduler's clock.
        running: False while it is paused for lack of memory, or is closing.
    """

    threads: int
    last_seen: float
    running: bool


class RemoteTask:
    """A call on a worker. Once it has ``ended``, it has a ``result`` or an ``error``.

    Close it when those have been read, or to give it up.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.ended = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.watching: Future[None] = Future()

    def close(self) -> None:
        self.watching.cancel()
        self.result = None  # the task itself is in a cycle of references, and may stay for long


def connect(target: object, seconds: float) -> distributed.Client:
    """A new client. Dask's own timeout does not cover a scheduler that accepts the connection and then says nothing."""
    connected: Future[distributed.Client] = Future()

    def attempt() -> None:
        try:
            client = distributed.Client(target, timeout=seconds, set_as_default=False)
        except Exception as error:
            if connected.set_running_or_notify_cancel():
                connected.set_exception(error)
        else:
            if connected.set_running_or_notify_cancel():
                connected.set_result(client)
            else:
                client.close()

    threading.Thread(target=attempt, name="marginbench-connect", daemon=True).start()
    try:
        if not wait([connected], seconds + _GREETING_SECONDS).done:
            raise TimeoutError("it does not answer")
        return connected.result()
    finally:
        connected.cancel()


class Scheduler:
    """The scheduler that a client is connected to."""

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self._fetching = asyncio.Semaphore(_MOST_CALLS)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run it beside the driver. Cancelling the future ends it."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)

    def submit(
        self,
        function: Callable[[T], Any],
        argument: T,
        worker: str,
        *,
        movable: bool,
        done: Callable[[RemoteTask], None],
    ) -> RemoteTask:
        """Call the function on a worker, and hand the task to ``done`` once it has ended.

        Dask may give a ``movable`` task to another worker, as it does when this one is busy with someone else's work.
        """
        future = self.client.submit(function, argument, workers=[worker], allow_other_workers=movable, pure=False)
        task = RemoteTask(str(future.key))
        task.watching = self.start(self._follow(future, task, done))
        return task

    def allow(self, workers: Mapping[RemoteTask, Collection[str]]) -> None:
        """Let Dask move each of these tasks among those workers, unless it has started. Nothing waits for this."""

        async def restrict() -> None:
            with suppress(OSError, TimeoutError, KeyError):  # the last, for a task that Dask does not have at present
                allowed = {task.key: list(addresses) for task, addresses in workers.items()}
                await asyncio.wait_for(self._calls.set_restrictions(worker=allowed), _ASK_SECONDS)

        self.start(restrict())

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
        # Not through the future, since the client fetches results together, and all would wait for one frozen worker.
        with suppress(OSError):
            if future.status == "finished":
                response = await self._calls.gather(keys=[future.key])
                if response["status"] == "OK":
                    return response["data"][future.key]
        raise TaskLostError

    @property
    def _calls(self) -> Any:
        if self.client.status != "running":
            raise OSError(f"the client is {self.client.status}")
        return self.client.scheduler

    async def workers(self) -> dict[str, WorkerStatus]:
        """Each worker, by address."""
        workers = (await self._calls.identity(n_workers=-1))["workers"]
        return {
            address: WorkerStatus(
                threads=own["nthreads"], last_seen=own["last_seen"], running=own["status"] == "running"
            )
            for address, own in workers.items()
        }

    async def keys_on(self, workers: Collection[str]) -> set[str]:
        """The keys of the tasks that these workers are to run, or whose results they hold."""
        listings = [await self._calls.processing(), await self._calls.has_what()] if workers else []
        return {key for listing in listings for worker in workers for key in listing.get(worker, ())}

    def ask(self, function: Callable[..., Any], workers: Collection[str], **arguments: Any) -> dict[str, Any]:
        """Run a function on the workers, and return the result or exception of each that answers in time.

        It must be a module's own function, which travels by name. Any other travels as bytecode, which another version
        of Python cannot run.
        """

        async def ask_all() -> dict[str, Any]:
            answers = await self._run(function, workers, _ASK_SECONDS, arguments)
            if not answers:  # one worker that does not answer keeps back the answers of all
                turns = asyncio.Semaphore(_MOST_CALLS)

                async def ask_one(worker: str) -> None:
                    async with turns:
                        answers.update(await self._run(function, [worker], _ASK_SECONDS, arguments))

                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*map(ask_one, workers)), 2 * _ASK_SECONDS)
            return answers

        return self.start(ask_all()).result()

    def tell(self, function: Callable[[], None], workers: Collection[str], seconds: float) -> None:
        """Run a function on the workers, and wait at most that long for them."""
        self.start(self._run(function, workers, seconds, {})).result()

    async def _run(
        self, function: Callable[..., Any], workers: Collection[str], seconds: float, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        with suppress(OSError, TimeoutError):
            if workers and self.client.status == "running":
                call = self.client.run(function, workers=list(workers), on_error="return", **arguments)
                answers = await asyncio.wait_for(call, seconds)
                return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}
        return {}
