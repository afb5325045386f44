"""One cluster at a glance, for the Fleet page and for `pitstop status`."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.runs import RunRef
from pitstop.model.text import count, show_list
from pitstop.model.windows import DAY
from pitstop.rules.batch import admission
from pitstop.rules.planning import eligibility, planner
from pitstop.rules.planning.plans import Forecast
from pitstop.rules.policy import Policy
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase
from pitstop.state.fault_history import Trip
from pitstop.state.ledger import GlobalPause, Ledger

STATES = (
    "in service",
    "maintenance booked",
    "due soon",
    "being serviced",
    "in repair",
    "quarantined",
    "cordoned",
    "down",
)
DAYS_AHEAD = 21


@dataclass(frozen=True)
class Tile:
    name: str
    state: str
    note: str
    run: RunRef | None


@dataclass(frozen=True)
class CalendarDay:
    start: datetime
    window: str
    batches: int
    nodes: int
    stops: str
    deadlines: int
    at_risk: int
    exclusions: tuple[str, ...]


@dataclass(frozen=True)
class Overview:
    read_at: datetime
    budget: int
    taken: int
    racks: dict[str, dict[str, list[Tile]]]  # by pool, then by sub-block
    days: list[CalendarDay]
    claims: list[Claim]
    at_risk: list[str]  # soonest first
    standstill: GlobalPause | None
    trip: Trip | None

    @property
    def tiles(self) -> list[Tile]:
        return [tile for racks in self.racks.values() for tiles in racks.values() for tile in tiles]

    @property
    def repairs(self) -> list[tuple[Claim, timedelta]]:
        return [
            (each, self.read_at - each.times[Phase.TRIGGERED])
            for each in self.claims
            if each.report and Phase.TRIGGERED in each.times
        ]

    @property
    def quarantined(self) -> list[Tile]:
        return [tile for tile in self.tiles if tile.state == "quarantined"]

    def tally(self, pool: str) -> dict[str, int]:
        found = Counter(tile.state for tiles in self.racks[pool].values() for tile in tiles)
        return {state: found[state] for state in STATES if found[state]}


def read(ctx: ClusterContext) -> Overview:
    policy, now, ledger = ctx.planning_policy(), ctx.now(), ctx.ledger.read()
    fleet = inventory.read_all(ctx.clients, policy)
    holders = {name: claim for claim in ledger.live for name in claim.nodes}
    racks: dict[str, dict[str, list[Tile]]] = defaultdict(lambda: defaultdict(list))
    for node in sorted(filter(policy.manages, fleet.nodes.values()), key=lambda each: (each.pool, each.name)):
        rack = (
            ((node.vm and node.vm.sub_block) or "").rpartition("/")[2]
            or eligibility.domain_of(node, policy)
            or ""
        )
        claim = holders.get(node.name)
        racks[node.pool][rack].append(
            Tile(node.name, *_state(node, claim, policy, now), claim.holder if claim else None)
        )
    forecast = _forecast(fleet, ledger, policy, now)
    return Overview(
        read_at=now,
        budget=policy.limit(fleet),
        taken=len(admission.taken(ledger, policy.out(fleet))),
        racks={pool: dict(each) for pool, each in racks.items()},
        days=_days(ctx, fleet, policy, forecast),
        claims=list(ledger.claims.values()),
        at_risk=_at_risk(forecast),
        standstill=ledger.paused(now),
        trip=ctx.fault_history.read().trip,
    )


def _state(node: Node, claim: Claim | None, policy: Policy, now: datetime) -> tuple[str, str]:
    if node.reported:
        return "in repair", "its host has been reported"
    if node.quarantine and node.quarantined:
        return "quarantined", node.quarantine.reason
    if claim:
        return "being serviced", f"{claim.kind}, {claim.phase}"
    if node.unhealthy_reason or node.cordoned:
        return ("down", node.unhealthy_reason) if node.unhealthy_reason else ("cordoned", "by somebody else")
    if node.event:
        return (
            "due soon" if node.event.start - now <= policy.horizon else "maintenance booked",
            f"deadline {policy.local(node.event.start)}",
        )
    return "in service", ""


def _forecast(fleet: Fleet, ledger: Ledger, policy: Policy, now: datetime) -> Forecast:
    window = policy.calendar.window_at(now)
    down = ledger.lasting(policy.out(fleet))
    plan = window and planner.plan_window(
        fleet, policy, window, now, held=ledger.holds(now), down=down, look_ahead=True
    )
    return (plan and plan.forecast) or Forecast((), {})


def _at_risk(forecast: Forecast) -> list[str]:
    nodes = defaultdict(list)
    for name, (_, why) in sorted(forecast.at_risk.items(), key=lambda each: each[1]):
        nodes[why].append(name)
    return [f"{show_list(names)}: {why}" for why, names in nodes.items()]


def _days(ctx: ClusterContext, fleet: Fleet, policy: Policy, forecast: Forecast) -> list[CalendarDay]:
    zone = policy.calendar.zone
    today = ctx.now().astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    exclusions = ctx.clients.container.cluster().exclusions
    deadlines = Counter(
        node.event.start.astimezone(zone).date()
        for node in fleet.nodes.values()
        if node.event and (node.has_accelerators or node.name in forecast.at_risk)
    )
    at_risk = Counter(at.astimezone(zone).date() for at, _ in forecast.at_risk.values())
    days = []
    for start in (today + offset * DAY for offset in range(DAYS_AHEAD)):
        window = next((each for each in policy.calendar.windows(start) if each.start >= start), None)
        opens = f"{window.start.astimezone(zone):%H:%M}" if window and window.start < start + DAY else ""
        batches = [
            batch
            for each, some in forecast.nights
            if max(each.start, today).astimezone(zone).date() == start.date()
            for batch in some
        ]
        days.append(
            CalendarDay(
                start=start,
                window=opens or "blackout" * (start.date() in policy.calendar.blackouts),
                batches=len(batches),
                nodes=sum(len(batch.nodes) for batch in batches),
                stops=show_list(workload for batch in batches for workload in batch.workloads),
                deadlines=deadlines[start.date()],
                at_risk=at_risk[start.date()],
                exclusions=tuple(
                    f"{name} ({each.scope})"
                    for name, each in exclusions.items()
                    if each.start < start + DAY and (each.end is None or each.end > start)
                ),
            )
        )
    return days


def headline(found: Overview) -> str:
    return f"{count(len(found.tiles), 'GPU node')}; {found.taken} out, of a budget of {found.budget}"
