"""Fits Airflow's API server to one machine and SQLite."""

import asyncio
import importlib
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send


class OneWriter:
    """Takes the requests that write one at a time.

    Airflow commits its audit log on the event loop. If another request holds SQLite's one write lock, and
    needs that loop to finish, both stall until the first fails with "Database error".
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method", "GET") == "GET":
            await self._app(scope, receive, send)
        else:
            async with self._turn:
                await self._app(scope, receive, send)


def adapt() -> None:
    # No log server runs, and every log is on this machine.
    handler = importlib.import_module("airflow.utils.log.file_task_handler").FileTaskHandler
    handler._read_from_logs_server = lambda *_: ([], [])

    if importlib.import_module("airflow.settings").SQL_ALCHEMY_CONN.startswith("sqlite"):
        factory: Any = importlib.import_module("airflow.api_fastapi.app")
        add_airflows_own = factory.init_middlewares

        def add_all(app: Any) -> None:
            add_airflows_own(app)
            app.add_middleware(OneWriter)

        factory.init_middlewares = add_all
