"""Registers the console, and the listener that shows a run's outcome. No DAG needs either.

Every task loads this, so the web app is built on its first request.
"""

from typing import Any

from airflow.plugins_manager import AirflowPlugin
from propcache.api import cached_property

from pitstop.airflow.priority import UrgentFirst
from pitstop.web import listener


class LazyApp:
    @cached_property
    def _app(self) -> Any:
        from pitstop.web.app import app

        return app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)


class PitstopPlugin(AirflowPlugin):
    name = "pitstop"
    priority_weight_strategies = [UrgentFirst]  # for the history of release 0.2.0
    listeners = [listener]
    fastapi_apps = [{"app": LazyApp(), "url_prefix": "/pitstop", "name": "Pitstop"}]
    external_views = [{"name": "Fleet", "href": "pitstop/", "destination": "nav", "url_route": "fleet"}]
