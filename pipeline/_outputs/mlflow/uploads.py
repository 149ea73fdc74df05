"""Telling a slow upload from a dead server. MLflow reports no progress, and a server answers only at the end."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
REQUEST_SECONDS = 15  # for the answer to an ordinary request
# Up to this much has left our process and is still on its way, in the buffers of the two systems.
_BUFFERED_BYTES = 10_000_000
_SLOWEST_BYTES_PER_SECOND = 125_000  # 1 Mbit/s


class UploadWatch:
    """Calls ``sending`` whenever a block of an upload is handed to the network. An error from it ends the upload.

    It listens to Python's audit event for HTTP requests, which the clients of MLflow's server and of the cloud stores
    all raise. Such a hook cannot be removed, so this is only for a process that does nothing but publish.
    """

    def __init__(self, sending: Callable[[], None]) -> None:
        self._sending = sending
        self._is_installed = self._is_active = False

    @contextmanager
    def upload(self, size: int) -> Iterator[int]:
        """Watch an upload, and give the further seconds of silence that it is allowed while its buffers drain."""
        if not self._is_installed:  # no sooner, because it slows all other work a little
            sys.addaudithook(self._on_event)
            self._is_installed = True
        draining = min(size, _BUFFERED_BYTES) // _SLOWEST_BYTES_PER_SECOND
        os.environ[TIMEOUT_VARIABLE] = str(REQUEST_SECONDS + draining)
        self._is_active = True
        try:
            yield draining
        finally:
            self._is_active = False
            os.environ[TIMEOUT_VARIABLE] = str(REQUEST_SECONDS)

    def _on_event(self, event: str, _: tuple[Any, ...]) -> None:
        if event == "http.client.send" and self._is_active:
            self._sending()
