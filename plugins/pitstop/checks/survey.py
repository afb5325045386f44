"""Reading the cluster: all of it, or the part around one batch."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from pitstop.checks.site import Links, Site
from pitstop.clients.errors import NotFound, Refused
from pitstop.clients.kube import Kube
from pitstop.core.claims import Claim
from pitstop.core.fleet import Fleet
from pitstop.core.nodes import Node, Vm
from pitstop.core.policy import Policy
from pitstop.core.workload_kinds import KUEUE_WORKLOAD
from pitstop.core.workloads import Controller, Pod, Ref


def survey(links: Links, policy: Policy) -> Fleet:
    """The whole cluster, joined with Compute Engine's view of it. No call is made for a single node."""
    return with_workloads(links, policy, survey_nodes(links, policy))


def survey_nodes(links: Links, policy: Policy) -> Fleet:
    nodes = links.kube.nodes()
    zones = {(node.vm_name.project, node.vm_name.zone) for node in nodes if node.vm_name and node.has_gpus}
    vms = {name: vm for zone in sorted(zones) for name, vm in links.compute.vms(*zone).items()}
    joined = [_join(node, vms.get(node.vm_name) if node.vm_name else None, policy) for node in nodes]
    return Fleet({node.name: node for node in joined})


def with_workloads(links: Links, policy: Policy, fleet: Fleet) -> Fleet:
    pods = links.kube.pods()
    return Fleet(
        nodes=fleet.nodes,
        pods=tuple(pods),
        controllers=_controllers(links.kube, pods, None),
        budgets=tuple(links.kube.disruption_budgets()),
        sub_block_use=sub_block_use(links, policy, fleet.nodes.values()),
    )


def members(links: Links, policy: Policy, names: Iterable[str], *, vms: bool = True) -> dict[str, Node]:
    """A fresh read of each named node that still exists."""
    nodes = [node for node in map(links.kube.node, names) if node]
    if vms:
        nodes = [
            _join(node, links.compute.vm(node.vm_name) if node.vm_name else None, policy) for node in nodes
        ]
    return {node.name: node for node in nodes}


def around(site: Site, claim: Claim) -> Fleet:
    """A batch's nodes, and the namespaces of whatever runs or ran on them."""
    kube = site.kube
    namespaces = {pod.namespace for name in claim.nodes for pod in kube.pods(node=name)}
    namespaces |= {Ref.parse(workload).namespace for workload in claim.stopped}
    lasts = site.settings.polling.drain_interval / 2
    parts = [
        site.shared(f"namespace {each}", lasts, partial(in_namespace, kube, each))
        for each in sorted(namespaces)
    ]
    fleet = Fleet(
        {},
        tuple(pod for part in parts for pod in part.pods),
        {ref: each for part in parts for ref, each in part.controllers.items()},
        tuple(budget for part in parts for budget in part.budgets),
    )
    paused = [each for each in fleet.workloads.values() if str(each.ref) in claim.pauses]
    names = set(claim.nodes).union(*(each.nodes for each in paused))
    return replace(fleet, nodes={node.name: node for node in map(kube.node, sorted(names)) if node})


def in_namespace(kube: Kube, namespace: str, *, waiting: bool = False) -> Fleet:
    """Its workloads, without nodes. With `waiting`, its unbound pods too."""
    pods = (kube.waiting_pods(namespace) if waiting else []) + kube.pods(namespace)
    pods = list({pod.uid: pod for pod in pods}.values())  # one may have been bound between the two lists
    return Fleet(
        {}, tuple(pods), _controllers(kube, pods, namespace), tuple(kube.disruption_budgets(namespace))
    )


def sub_block_use(links: Links, policy: Policy, nodes: Collection[Node]) -> dict[str, int | str]:
    """The VMs in each sub-block that has maintenance pending, less our own that are away for repair."""
    use: dict[str, int | str] = {}
    away = Counter(
        node.vm.sub_block for node in nodes if node.vm and node.in_repair and node.vm.uses_reservation
    )
    for node in nodes:
        name = node.vm.sub_block if node.vm and node.event and policy.by_sub_block(node) else None
        if name and name not in use:
            try:
                use[name] = links.compute.vms_in_use(name) - away[name]
            except (Refused, NotFound) as error:  # as for a reservation that another project shares
                use[name] = str(error)
    return use


def _join(node: Node, vm: Vm | None, policy: Policy) -> Node:
    if vm is None and policy.manages(node):
        return replace(node, defect=node.defect or "Compute Engine has no VM under its providerID")
    return replace(node, vm=vm)


def _controllers(kube: Kube, pods: list[Pod], namespace: str | None) -> dict[Ref, Controller]:
    """Owners are read after their pods, so that no pod's owner is missed for being newer than the list."""
    found: dict[Ref, Controller] = {}
    read: set[str] = set()
    kinds = {pod.owner.kind for pod in pods if pod.owner}
    kinds |= {KUEUE_WORKLOAD} if kinds else set()  # Kueue can manage a job that has none of its labels
    while unread := kinds - read:
        for kind in sorted(unread):
            found |= {each.ref: each for each in kube.controllers(kind, namespace)}
        read |= unread
        kinds = {each.owner.kind for each in found.values() if each.owner}
    return found
