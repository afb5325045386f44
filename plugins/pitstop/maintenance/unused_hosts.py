"""Maintaining a reservation's unused hosts ahead of need, so that a new VM lands on a clean one."""

import uuid

from pitstop.config.settings import Mode
from pitstop.maintenance.window import window_of
from pitstop.model.text import show_list
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.operation_types import OperationType


def maintain_unused_hosts(ctx: ClusterContext) -> str:
    """With `maintenance.unused_hosts`, starts the maintenance of the reserved hosts that run no VM.

    It leaves a reservation alone while one of the cluster's VMs may need such a host.
    """
    if not (ctx.live_config and ctx.live_settings.maintenance.unused_hosts):
        return "maintenance.unused_hosts is off"
    window = window_of(ctx, ctx.planning_policy())
    if ctx.mode(OperationType.MAINTENANCE) is not Mode.AUTO or ctx.run.nodes or not window.is_open(ctx.now()):
        return "Unused hosts are maintained only in auto, by a run for a whole window that is open"
    ledger = ctx.ledger.read()
    if any(claim.upgrade for claim in ledger.live):
        return "An upgrade is under way, whose new nodes may need the unused hosts"
    nodes = inventory.read_nodes(ctx.clients, ctx.policy).nodes.values()
    vms = {node.name: node.vm for node in nodes if node.vm and ctx.policy.manages(node)}
    needed = {vm.reservation for name, vm in vms.items() if vm.down or name in ledger.faulty}
    started, compute = [], ctx.clients.compute
    for reservation in sorted(filter(None, {vm.reservation for vm in vms.values()} - needed)):
        for block in compute.blocks_with_unused_hosts_due(reservation):
            # The same for every try in this window, so that Compute Engine ignores a repeat.
            request_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{reservation}/{block}/{window.start.isoformat()}")
            operation = compute.maintain_unused_hosts(reservation, block, str(request_id))
            what = f"Started operation {operation.name} on the unused hosts of {reservation}, block {block}"
            announce_action(ctx, [None], "Triggered", what, once=True)
            started.append(block)
    return f"Started on the unused hosts of {show_list(started)}" if started else "No unused host can go now"
