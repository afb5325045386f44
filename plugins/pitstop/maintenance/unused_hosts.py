"""Maintaining a reservation's unused hosts ahead of need, so that a new VM lands on a clean one."""

import uuid

from pitstop.maintenance.window import window_of
from pitstop.model.text import show_list
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.operation_types import Mode, OperationType


def maintain_unused_hosts(ctx: ClusterContext) -> str:
    """With `maintenance.unused_hosts`, starts the maintenance of the reserved hosts that run no VM.

    It leaves a reservation alone while one of the cluster's VMs may need such a host, as a TPU slice does
    whenever GKE recreates it.
    """
    if ctx.live_config.error or not ctx.live_settings.maintenance.unused_hosts:
        return "maintenance.unused_hosts is off"
    window = window_of(ctx, ctx.planning_policy())
    kind = OperationType.MAINTENANCE
    in_auto = ctx.mode(kind) is not Mode.DRY_RUN and Mode.AUTO in ctx.live_settings.acting_modes(kind)
    if not in_auto or ctx.run.nodes or not window.is_open(ctx.now()):
        return "Unused hosts are maintained only in auto, by a run for a whole window that is open"
    ledger = ctx.ledger.read()
    if any(claim.upgrade for claim in ledger.live):
        return "An upgrade is under way, whose new nodes may need the unused hosts"
    nodes = inventory.read_nodes(ctx.clients, ctx.policy).nodes.values()
    users = [(node, node.vm) for node in nodes if node.vm and ctx.policy.manages(node)]
    needed = {
        vm.reservation
        for node, vm in users
        if vm.down or node.name in ledger.faulty or node.slice or ctx.mode(kind, node) is not Mode.AUTO
    }
    started, compute = [], ctx.clients.compute
    for reservation in sorted(filter(None, {vm.reservation for _, vm in users} - needed)):
        for block in compute.blocks_with_unused_hosts_due(reservation):
            # The same for every try in this window, so that Compute Engine ignores a repeat.
            request_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{reservation}/{block}/{window.start.isoformat()}")
            operation = compute.maintain_unused_hosts(reservation, block, str(request_id))
            what = f"Started operation {operation.name} on the unused hosts of {reservation}, block {block}"
            announce_action(ctx, [None], "Triggered", what, once=True)
            started.append(block)
    return f"Started on the unused hosts of {show_list(started)}" if started else "No unused host can go now"
