"""Who Google and the cluster take Pitstop for, what they let it do, and what `doctor` says of that."""

import json

import pytest

from pitstop_sandbox.demo.airflow import login
from tests.rig.commands import pitstop
from tests.rig.scenarios import PAIR, RACK, TRAIN

OPERATOR = "pitstop@sandbox-project.iam.gserviceaccount.com"


def log_in(rig, monkeypatch, account="pitstop", **extra):
    connection, env = login(rig.box, account)
    connection["extra"] |= extra
    for name, value in (env | {"AIRFLOW_CONN_SANDBOX": json.dumps(connection)}).items():
        monkeypatch.setenv(name, value)


def doctor(rig):
    found = json.loads(pitstop("doctor", "--config", rig.file, "--json").stdout)
    gravest_last = sorted(found, key=lambda each: ["ok", "note", "failed"].index(each["level"]))
    return {each["check"]: each for each in gravest_last}


def failed(findings):
    return sorted(name for name, each in findings.items() if each["level"] == "failed")


def test_a_persons_login_with_a_quota_project_works_through_the_account(rig, monkeypatch):
    log_in(rig, monkeypatch)
    rig.load(PAIR, workloads=[TRAIN])
    assert rig.night().finish().state == "success"
    assert rig.box.maintained() == {"gpu-0", "gpu-1"}
    assert {each.principal for each in rig.box.requests if each.api == "kubernetes"} == {OPERATOR}
    assert [each.path for each in rig.box.requests if each.status == 403] == []


def test_the_read_only_roles_are_enough_for_a_first_dry_run(rig, monkeypatch):
    log_in(rig, monkeypatch, "pitstop-reader")
    rig.load(RACK, {"name": "dra", "dra": True}, settings={"mode": "dry_run"})
    findings = doctor(rig)
    assert (failed(findings), "pitstop-reader@" in findings["Identity"]["detail"]) == ([], True)
    runs = [rig.night().finish(), rig.patrol(), rig.gate().finish()]
    assert [run.state for run in runs] == ["success"] * 3
    assert [each.path for each in rig.box.requests if each.status == 403 or each.is_write] == []


def test_a_quota_project_that_the_connection_names_is_used_and_its_refusal_explained(rig, monkeypatch):
    log_in(rig, monkeypatch, quota_project_id="sandbox-project")
    rig.load(PAIR)
    assert "serviceusage.services.use" in doctor(rig)["Google Cloud connection"]["detail"]


def test_a_missing_permission_stops_the_call_that_needs_it(rig):
    rig.load(RACK, denied=["compute.reservationSubBlocks.performMaintenance"])
    assert (rig.batch("rack-0", "rack-1", "rack-2").finish().state, rig.box.maintained()) == ("failed", set())
    rig.assert_clean()


@pytest.mark.parametrize(("networks", "level"), [(["127.0.0.0/8"], "note"), (["192.0.2.0/24"], "failed")])
def test_doctor_names_the_authorised_networks(rig, networks, level):
    finding = doctor(rig.load(PAIR, authorized_networks=networks))["Authorised networks"]
    assert (finding["level"], networks[0] in finding["detail"]) == (level, True)


def test_a_cluster_with_no_ip_endpoint_is_reached_by_its_dns_name(rig, monkeypatch):
    monkeypatch.setattr("certifi.where", lambda: str(rig.box.ca_file))
    monkeypatch.setenv("SSL_CERT_FILE", str(rig.box.ca_file))
    rig.load(PAIR, ip_endpoints=False, denied=["container.clusters.connect"])
    assert "container.clusters.connect" in doctor(rig)["IAM"]["detail"]
    rig.load(PAIR, ip_endpoints=False)
    assert failed(doctor(rig)) == []
    assert {each.door for each in rig.box.requests if each.api == "kubernetes"} == {"dns"}


def test_a_dns_endpoint_that_is_closed_is_not_tried_and_doctor_says_how_to_open_it(rig):
    rig.load(PAIR, dns_access=False, authorized_networks=["192.0.2.0/24"])
    flags = {"--enable-dns-access", "--location=us-central1", "--project=sandbox-project"}
    assert flags <= set(doctor(rig)["Authorised networks"]["fix"].replace("`", " ").split())
    rig.forget_clients()
    rig.load(PAIR, dns_access=False, settings={"connections": {"endpoint": "dns"}})
    assert "--enable-dns-access" in doctor(rig)["Identity"]["detail"]
    assert [each for each in rig.box.requests if each.door == "dns"] == []


def test_a_vms_token_without_the_e_mail_scope_is_found_out_and_impersonation_mends_it(rig, monkeypatch):
    rig.load(PAIR, token_scopes=["https://www.googleapis.com/auth/cloud-platform"])
    assert "Identity" in failed(doctor(rig))
    rig.forget_clients()
    log_in(rig, monkeypatch)
    assert failed(doctor(rig)) == []


@pytest.mark.parametrize("granted", [True, False])
def test_doctor_looks_at_a_shared_reservation_in_its_owners_project(rig, granted):
    shared = {"project": "owner", "readable": granted, "emergent_maintenance": True}
    findings = doctor(rig.load(RACK | {"reservation": "shared"}, reservations={"shared": shared}))
    assert failed(findings) == ["Shared reservation"] * (not granted)
    assert granted or "owner" in findings["Shared reservation"]["fix"]
    assert not granted or findings["Emergent maintenance"]["level"] == "ok"


@pytest.mark.parametrize("serial_log", ["off", "excluded"])
def test_doctor_fails_nodes_whose_logs_do_not_arrive(rig, serial_log):
    assert failed(doctor(rig.load(PAIR | {"serial_log": serial_log}))) == ["Serial-port logs"]
