"""Opens the ports that Pitstop may use."""

import ssl
from pathlib import Path

from pitstop_sandbox.api.compute import Compute
from pitstop_sandbox.api.container import Container
from pitstop_sandbox.api.front_door import FrontDoor
from pitstop_sandbox.api.google import GoogleApis
from pitstop_sandbox.api.iam import Iam
from pitstop_sandbox.api.listener import Listener
from pitstop_sandbox.api.logs import Logging
from pitstop_sandbox.api.monitoring import Monitoring
from pitstop_sandbox.api.quotas import Quotas
from pitstop_sandbox.api.tokens import Tokens
from pitstop_sandbox.api.traffic import Backend, Reply, Request, Traffic
from pitstop_sandbox.cluster.control_plane import ControlPlane
from pitstop_sandbox.processes import LOOPBACK
from pitstop_sandbox.referee.referee import Referee
from pitstop_sandbox.simulator.cloud import Cloud
from pitstop_sandbox.simulator.world import World

_DOORS = {"public": LOOPBACK, "private": LOOPBACK, "dns": "localhost"}


class Gateway:
    def __init__(
        self, control_plane: ControlPlane, cloud: Cloud, world: World, referee: Referee, roles: Path
    ) -> None:
        self._clock = world.clock
        self.tokens = Tokens(cloud)
        self.traffic = Traffic(referee.judge_attempt)
        self.quotas, iam = Quotas(cloud), Iam(cloud, roles)
        self.front_door = FrontDoor(control_plane, cloud, self.tokens, iam, referee)

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(control_plane.pki.certificate, control_plane.pki.key)
        doors = [Listener("kubernetes", door, self._handle, tls) for door in _DOORS]
        self.endpoints = {each.door: f"{_DOORS[each.door]}:{each.port}" for each in doors}

        container = Container(cloud, world.upgrades, referee, self.endpoints, control_plane.pki.ca)
        services = (container, Compute(cloud, world, referee), Logging(cloud), Monitoring(cloud))
        routes = [route for each in services for route in each.routes]
        self.google = GoogleApis(self.tokens, iam, self.quotas, world.clock, routes)
        google = Listener("google", "google", self._handle)
        self.google_url = f"http://{LOOPBACK}:{google.port}"
        # google-auth will impersonate only through an HTTPS endpoint.
        google_tls = Listener("google", "google", self._handle, tls)
        self.google_tls_url = f"https://{LOOPBACK}:{google_tls.port}"
        self._listeners = [*doors, google, google_tls]

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        self.front_door.close()

    def _handle(self, request: Request) -> Reply:
        backend: Backend = self.google if request.api == "google" else self.front_door
        with self._clock.recording_failures():
            return self.traffic.handle(request, backend)
        request.status = 500
        return backend.error(500, "The sandbox or an intercept failed; the referee's verdict says how.")
