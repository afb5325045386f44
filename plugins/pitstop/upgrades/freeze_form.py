"""Adding or lifting a freeze through the upgrade gate's form."""

from pydantic import ValidationError

from pitstop.config.fields import suggestion
from pitstop.config.upgrades import FreezeSettings
from pitstop.model.errors import InputError
from pitstop.model.reasons import Reason
from pitstop.model.text import show_list
from pitstop.rules.planning import eligibility
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.upgrades import Freeze, UpgradeState

RECONCILE, ADD, LIFT = GATE_ACTIONS = ("reconcile", "add_freeze", "lift_freeze")
MAX_FREEZES = 100


def asked_for(ctx: ClusterContext) -> tuple[str, Freeze] | None:
    """The freeze that the form adds, with its name."""
    run, form = ctx.run, ctx.run.options
    if run.action != ADD:
        return None
    if not form.get("first_day"):
        raise InputError("A freeze needs a first day.")
    given = {
        "name": form.get("name") or None,
        "scope": form["scope"],
        "from": form["first_day"],
        "to": form.get("last_day") or form["first_day"],
    }
    try:
        parsed = FreezeSettings.model_validate(given)
    except ValidationError as error:
        raise InputError(
            f"Nothing was changed: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
        ) from None
    freeze = parsed.freeze.replace(
        blacks_out=bool(form.get("black_out_maintenance")), by=run.user, reason=run.reason
    )
    if freeze.span(ctx.policy.calendar.zone).end <= ctx.now():
        raise InputError(f"Nothing was changed: {freeze.last} is in the past.")
    return parsed.key, freeze


def check(ctx: ClusterContext, state: UpgradeState) -> str | None:
    """What the form asks for, in words; None if it asks only for a reconciliation."""
    run, known = ctx.run, state.in_force(ctx.upgrade_rules.declared_freezes)
    if run.action not in {ADD, LIFT}:
        if given := [
            key for key in ("name", "first_day", "last_day", "black_out_maintenance") if run.options.get(key)
        ]:
            raise InputError(
                f"Nothing was changed: {given[0]} is filled in, but the action is not {ADD} or {LIFT}."
            )
        return None
    if not run.reason.strip():
        raise InputError("Adding or lifting a freeze needs a reason, which goes on record.")
    if added := asked_for(ctx):
        name, freeze = added
        if name in ctx.upgrade_rules.declared_freezes and name in known:
            raise InputError(
                f"The cluster file has a freeze called {name}. Choose another name, or change it there."
            )
        _require_free_name(ctx, state, name, freeze)
        if len(known) >= MAX_FREEZES:
            raise InputError(f"There are {MAX_FREEZES} freezes already; lift one first.")
        also = ", blacking out host maintenance" if freeze.blacks_out else ""
        return (
            f"{'extend' if name in known else 'add'} freeze {name}: {freeze.scope} from {freeze.first} to "
            f"{freeze.last}{also}"
        )
    if (name := _name(ctx)) not in known:
        hint = suggestion(name, list(known)) or f"; the freezes are: {show_list(known, 20) or 'none'}."
        raise InputError(f"There is no freeze called {name!r}{hint}")
    return f"lift freeze {name}"


def applying(ctx: ClusterContext, state: UpgradeState) -> UpgradeState:
    """The state as the form leaves it. Freezes that have ended are dropped on the way."""
    if ctx.run.action not in {ADD, LIFT} or ctx.run.key in state.applied:
        return state
    zone, declared = ctx.policy.calendar.zone, ctx.upgrade_rules.declared_freezes
    freezes = {name: each for name, each in state.freezes.items() if each.span(zone).end > ctx.now()}
    lifted = {name: each for name, each in state.lifted.items() if name in declared}
    rollout = state.rollout
    if added := asked_for(ctx):
        _require_free_name(ctx, state, *added)  # another run may have taken it while this one waited
        freezes[added[0]] = added[1]
    else:
        rollout = rollout and rollout.replace(not_before=None)
        freezes.pop(name := _name(ctx), None)
        lifted |= {name: declared[name]} if name in declared else {}
    return state.replace(
        freezes=freezes, lifted=lifted, rollout=rollout, applied=(*state.applied, ctx.run.key)[-50:]
    )


def deadlines_inside(ctx: ClusterContext, freeze: Freeze) -> list[str]:
    """Host maintenance that Compute Engine will start during the freeze, unless Pitstop starts it sooner."""
    policy, now = ctx.planning_policy(), ctx.now()
    span = freeze.span(policy.calendar.zone)
    window = policy.blacking_out(freeze.days).calendar.window_at(now)
    movable, fixed = [], []
    for node in inventory.read_nodes(ctx.clients, policy).nodes.values():
        if node.event and policy.manages(node) and span.is_open(node.event.start):
            reason = eligibility.why_not_startable(node, policy, now)
            reason = reason or (
                None
                if window and window.start < span.start
                else Reason("no window is left before the freeze")
            )
            if reason:
                fixed.append(f"Cannot be moved: {node.name}, at {policy.local(node.event.start)}: {reason}")
            else:
                movable.append(node.name)
    fate = (
        "To be pulled ahead of the freeze"
        if freeze.blacks_out
        else "Due during the freeze, which does not black them out"
    )
    return fixed + ([f"{fate}: {show_list(movable, 50)}"] if movable else [])


def _require_free_name(ctx: ClusterContext, state: UpgradeState, name: str, new: Freeze) -> None:
    """A freeze may take the place of another only if it gives up none of that one's cover."""
    zone, old = ctx.policy.calendar.zone, state.freezes.get(name)
    if old is None or old.span(zone).end <= ctx.now() or ctx.run.key in state.applied:
        return
    covers = new.span(zone).start <= max(old.span(zone).start, ctx.now()) and new.last >= old.last
    if not (covers and new.scope.blocks >= old.scope.blocks and new.blacks_out >= old.blacks_out):
        raise InputError(
            f"Nothing was changed: there is a freeze called {name} already ({old.scope} from {old.first} to "
            f"{old.last}). Choose another name, or lift that one first."
        )


def _name(ctx: ClusterContext) -> str:
    return str(ctx.run.options.get("name") or "").strip().removeprefix("pitstop-freeze-")
