"""APIs that fail, hang, and say more or less than they used to."""

import json
import random
import threading
import time
from collections import Counter

from pitstop.clients.google.api import ONE_TRY
from pitstop.clients.kubernetes import api
from pitstop_sandbox.api.traffic import RESET, Reply

TIMEOUT = 1  # second: Pitstop's, in place of thirty
TROUBLES = {
    "429": {"status": 429},
    "500": {"status": 500},
    "503": {"status": 503},
    "504 after it took effect": {"status": 504, "forward": True},
    "reset": {"status": RESET},
    "reset after it took effect": {"status": RESET, "forward": True},
    "hang, and then it takes effect": {"before": lambda _: time.sleep(1.2 * TIMEOUT)},
}
EMPTY = "empty-"  # before the token of the page that was put off
NOVEL = {"futureField": {"futureState": "NOT_YET_INVENTED"}}


def storm(rig, monkeypatch, seed):
    """One call in five to each API meets a trouble. Returns their tally, by API."""
    monkeypatch.setattr(api, "REQUEST_TIMEOUT", TIMEOUT)
    monkeypatch.setitem(ONE_TRY, "timeout", TIMEOUT)
    chance, drawn, tally = random.Random(seed), threading.local(), Counter()

    def draw(request):
        drawn.trouble = chance.choice(list(TROUBLES)) if chance.random() < 0.2 else None
        tally[request.api] += bool(drawn.trouble)

    rig.box.intercept(draw, times=None)
    for name, effect in TROUBLES.items():
        rig.box.intercept(lambda _, name=name: drawn.trouble == name, times=None, **effect)
    return tally


def empty_pages(rig):
    """An empty page comes before each page of each list. Returns their tally, by API."""
    keys, tally = {"kubernetes": "continue", "google": "pageToken"}, Counter()

    def is_list(request):
        return request.method == "GET" and ("limit" in request.query or "maxResults" in request.query)

    def restore(request):
        key = keys[request.api]
        if (token := request.query.get(key, "")).startswith(EMPTY):
            request.query[key] = token.removeprefix(EMPTY)
            request.query = {name: value for name, value in request.query.items() if value}
            request.target = request.target.replace(f"{key}={EMPTY}", f"{key}=")
            request.headers["restored"] = "true"

    def put_off(request, reply):
        if "restored" in request.headers or reply.status != 200:
            return reply
        tally[request.api] += 1
        token = EMPTY + request.query.get(keys[request.api], "")
        return Reply.of(
            {"metadata": {"continue": token}} if request.api == "kubernetes" else {"nextPageToken": token}
        )

    rig.box.intercept(is_list, before=restore, rewrite=put_off, times=None)
    return tally


def novelties(rig):
    """Replies gain fields and enum values that no client knows."""

    def embellish(item):
        for part in (item, *(item.get(key) for key in ("spec", "status", "resourceStatus", "scheduling"))):
            if isinstance(part, dict):
                part |= NOVEL
        if upcoming := item.get("resourceStatus", {}).get("upcomingMaintenance"):
            upcoming |= NOVEL | {"type": "FUTURE_TYPE", "maintenanceReasons": ["FUTURE_REASON"]}
        if "nodeInfo" in item.get("status", ""):
            item["status"]["conditions"].append({"type": "FutureCondition", "status": "Perhaps"})
        if "nodePools" in item or "machineType" in item.get("config", ()):
            item["status"] = "FUTURE_STATUS"
        for key in ("items", "nodePools", "operations", "entries", "channels"):
            for each in item.get(key) or ():
                embellish(each)
        item.get("channels", []).append({"channel": "FUTURE_CHANNEL"})
        return item

    def rewrite(_, reply):
        return Reply.of(embellish(json.loads(reply.data))) if reply.status == 200 else reply

    rig.box.intercept(lambda _: True, rewrite=rewrite, times=None)
