"""Registers the Fleet page. Every task loads this, so the web app is built on its first request."""

from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin


class LazyApp:
    @cached_property
    def _app(self) -> Any:
        from pitstop.web.app import app

        return app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)


class PitstopPlugin(AirflowPlugin):
    name = "pitstop"
    fastapi_apps = [{"app": LazyApp(), "url_prefix": "/pitstop", "name": "Pitstop"}]
    external_views = [{"name": "Fleet", "href": "pitstop/", "destination": "nav", "url_route": "fleet"}]
