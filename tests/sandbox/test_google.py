import base64
import uuid
from datetime import datetime

import pytest
import requests
from google.api_core import exceptions
from google.auth import impersonated_credentials
from google.auth.transport.requests import Request
from google.cloud import compute_v1, container_v1
from google.oauth2.credentials import Credentials

from tests.sandbox.actor import A4X, SCHEDULED, SCOPES, ZONE, await_maintenance, labels, load

RACK = {"name": "rack", "count": 2, "machine": A4X, "sub_block": "rack-a"}


def test_every_endpoint_of_the_cluster_accepts_a_token_until_it_expires(box):
    actor = load(box)
    name = f"projects/{box.project}/locations/{box.location}/clusters/{box.name}"
    cluster = actor.google(container_v1.ClusterManagerClient).get_cluster(name=name)
    assert cluster.current_master_version == "1.35.6-gke.1300000"
    assert base64.b64decode(cluster.master_auth.cluster_ca_certificate) == box.ca_file.read_bytes()

    credentials = actor.credentials()
    credentials.refresh(Request())
    actor.token = credentials.token
    for door, endpoint in {
        "public": cluster.endpoint,
        "private": cluster.private_cluster_config.private_endpoint,
        "dns": cluster.control_plane_endpoints_config.dns_endpoint_config.endpoint,
    }.items():
        actor.server = f"https://{endpoint}"
        assert (actor.call("GET", "/api/v1/nodes").status_code, box.requests[-1].door) == (200, door)
    assert not any(request.is_write for request in box.requests)

    box.expire_tokens()
    assert actor.call("GET", "/api/v1/nodes").status_code == 401


def test_a_google_client_recovers_from_an_expired_token(box):
    client = load(box, {"name": "a"}).google(compute_v1.InstancesClient)
    client.get(project=box.project, zone=ZONE, instance="a")
    box.expire_tokens()
    client.get(project=box.project, zone=ZONE, instance="a")
    assert [request.status for request in box.requests if request.method == "GET"] == [200, 401, 200]


def test_a_token_dies_of_old_age(box):
    actor = load(box)
    box.token_lifetime = 0
    credentials = actor.credentials()
    credentials.refresh(Request())
    actor.token = credentials.token
    assert actor.call("GET", "/api/v1/nodes").status_code == 401


def test_strangers_are_refused(box):
    assert requests.get(f"{box.google_url}/compute/v1/projects", timeout=30).status_code == 401
    assert (
        requests.post(f"{box.google_url}/token", data={"assertion": "a.b.c"}, timeout=30).status_code == 401
    )


def test_impersonation_shows_in_the_log(box, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(box.ca_file))
    actor = load(box)
    target = "pitstop-reader@sandbox-project.iam.gserviceaccount.com"
    person = Credentials.from_authorized_user_file(box.log_in()).with_token_uri(f"{box.google_url}/token")
    credentials = impersonated_credentials.Credentials(
        person, target, SCOPES, iam_endpoint_override=box.google_tls_url
    )
    credentials.refresh(Request())
    actor.token = credentials.token
    assert (actor.call("GET", "/api/v1/nodes").status_code, box.requests[-1].principal) == (200, target)


def test_instances_come_in_pages_and_agree_with_their_nodes(box):
    client = load(box, {"name": "n", "count": 5}).google(compute_v1.InstancesClient)
    box.cloud.page_size = 3
    for asked, sizes in ((500, [3, 2]), (2, [2, 2, 1])):
        pages = list(client.list(request={"project": box.project, "zone": ZONE, "max_results": asked}).pages)
        assert [len(page.items) for page in pages] == sizes
    status, node = pages[0].items[0].resource_status, labels(box, "n-0")
    event = status.upcoming_maintenance
    assert (event.type_, event.maintenance_status, event.can_reschedule) == ("SCHEDULED", "PENDING", True)
    assert datetime.fromisoformat(event.window_start_time).timestamp() == int(node[SCHEDULED])
    assert status.physical_host_topology.subblock == node["cloud.google.com/gce-topology-subblock"]
    assert status.reservation_consumption_info.consumed_reservation.endswith("/gpu-reservation")


def test_a_sub_block_counts_foreign_vms(box):
    actor = load(box, RACK, sub_blocks={"rack-a": {"foreign_vms": 3}})
    reply = actor.google(compute_v1.ReservationSubBlocksClient).get(**actor.sub_block_of("rack-0"))
    assert reply.resource.in_use_count == 5


def test_the_sub_block_call_takes_every_member_down_once_per_request_id(box):
    actor = load(box, RACK, {"name": "other"})
    box.cancel_maintenance("rack-1")
    request_id = str(uuid.uuid4())
    (name,) = {actor.trigger_sub_block("rack-0", request_id=request_id) for _ in range(2)}
    await_maintenance(box, "rack-0", "rack-1")
    operation = actor.google(compute_v1.ZoneOperationsClient).get(
        project=box.project, zone=ZONE, operation=name
    )
    assert operation.status == compute_v1.Operation.Status.DONE
    assert box.referee.triggers == {"rack-0": 1, "rack-1": 1}


def test_errors_reach_the_client_as_its_own_exceptions(box):
    actor = load(box, RACK)
    with pytest.raises(exceptions.NotFound):
        actor.instance("absent")
    with pytest.raises(exceptions.BadRequest, match="Must be a UUID"):
        actor.trigger_sub_block("rack-0", request_id="tonight")
    box.intercept(lambda request: request.path.endswith("/rack-0"), status=403)
    with pytest.raises(exceptions.Forbidden, match="injected"):
        actor.instance("rack-0")
