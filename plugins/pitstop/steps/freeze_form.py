"""Adding or lifting a freeze through the upgrade gate's form."""

from pydantic import ValidationError

from pitstop.checks import survey
from pitstop.checks.site import Site
from pitstop.config.fields import suggestion
from pitstop.config.upgrades import FreezeSettings
from pitstop.core import eligibility
from pitstop.core.errors import InputError
from pitstop.core.freezes import Freeze
from pitstop.core.rollouts import UpgradeBook
from pitstop.core.text import show_list

RECONCILE, ADD, LIFT = ACTIONS = ("reconcile", "add_freeze", "lift_freeze")
MAX_FREEZES = 100


def asked_for(site: Site) -> tuple[str, Freeze] | None:
    """The freeze that the form adds, with its name."""
    run, form = site.run, site.run.options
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
    freeze = parsed.freeze.but(
        blacks_out=bool(form.get("black_out_maintenance")), by=run.user, reason=run.reason
    )
    if freeze.span(site.policy.calendar.zone).end <= site.now():
        raise InputError(f"Nothing was changed: {freeze.last} is in the past.")
    return parsed.key, freeze


def check(site: Site, book: UpgradeBook) -> str | None:
    """What the form asks for, in words; None if it asks only for a reconciliation."""
    run, known = site.run, book.in_force(site.upgrade_rules.declared_freezes)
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
    if added := asked_for(site):
        name, freeze = added
        if name in site.upgrade_rules.declared_freezes and name in known:
            raise InputError(
                f"The cluster file has a freeze called {name}. Choose another name, or change it there."
            )
        _require_free_name(site, book, name, freeze)
        if len(known) >= MAX_FREEZES:
            raise InputError(f"There are {MAX_FREEZES} freezes already; lift one first.")
        also = ", blacking out host maintenance" * freeze.blacks_out
        return (
            f"{'extend' if name in known else 'add'} freeze {name}: {freeze.scope} from {freeze.first} to "
            f"{freeze.last}{also}"
        )
    if (name := _name(site)) not in known:
        hint = suggestion(name, list(known)) or f"; the freezes are: {show_list(known, 20) or 'none'}."
        raise InputError(f"There is no freeze called {name!r}{hint}")
    return f"lift freeze {name}"


def applying(site: Site, book: UpgradeBook) -> UpgradeBook:
    """The book as the form leaves it. Freezes that have ended are dropped on the way."""
    if site.run.action not in {ADD, LIFT} or site.run.key in book.applied:
        return book
    zone, declared = site.policy.calendar.zone, site.upgrade_rules.declared_freezes
    freezes = {name: each for name, each in book.freezes.items() if each.span(zone).end > site.now()}
    lifted = {name: each for name, each in book.lifted.items() if name in declared}
    rollout = book.rollout
    if added := asked_for(site):
        _require_free_name(site, book, *added)  # another run may have taken it while this one waited
        freezes[added[0]] = added[1]
    else:
        rollout = rollout and rollout.but(not_before=None)
        freezes.pop(name := _name(site), None)
        lifted |= {name: declared[name]} if name in declared else {}
    return book.but(
        freezes=freezes, lifted=lifted, rollout=rollout, applied=(*book.applied, site.run.key)[-50:]
    )


def deadlines_inside(site: Site, freeze: Freeze) -> list[str]:
    """Host maintenance that Compute Engine will start during the freeze, unless Pitstop starts it sooner."""
    policy, now = site.planning_policy(), site.now()
    span = freeze.span(policy.calendar.zone)
    window = policy.blacking_out(freeze.days).calendar.window_at(now)
    movable, fixed = [], []
    for node in survey.survey_nodes(site.links, policy).nodes.values():
        if node.event and policy.manages(node) and span.is_open(node.event.start):
            reason = eligibility.why_not_startable(node, policy, now)
            reason = reason or (
                None if window and window.start < span.start else "no window is left before the freeze"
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


def _require_free_name(site: Site, book: UpgradeBook, name: str, new: Freeze) -> None:
    """A freeze may take the place of another only if it gives up none of that one's cover."""
    zone, old = site.policy.calendar.zone, book.freezes.get(name)
    if old is None or old.span(zone).end <= site.now() or site.run.key in book.applied:
        return
    covers = new.span(zone).start <= max(old.span(zone).start, site.now()) and new.last >= old.last
    if not (covers and new.scope.blocks >= old.scope.blocks and new.blacks_out >= old.blacks_out):
        raise InputError(
            f"Nothing was changed: there is a freeze called {name} already ({old.scope} from {old.first} to "
            f"{old.last}). Choose another name, or lift that one first."
        )


def _name(site: Site) -> str:
    return str(site.run.options.get("name") or "").strip().removeprefix("pitstop-freeze-")
