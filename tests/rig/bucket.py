"""A stand-in for one bucket of Cloud Storage, for an account that may create, list and read objects."""

import email
import json

from pitstop_sandbox.api.traffic import Reply

_OBJECTS = "/storage/v1/b/records/o"
_PAGE = 2


class Bucket:
    def __init__(self):
        self.objects = {}
        self.refused = []
        self.forbids = lambda request: False

    def answer(self, request):
        path, query = request.path.rstrip("/"), request.query
        name = path.partition(f"{_OBJECTS}/")[2]
        if not request.token:
            return Reply.of({"error": {"code": 401, "message": "Anonymous caller"}}, 401)
        if self.forbids(request):
            return Reply.of({"error": {"code": 403, "message": "Permission denied"}}, 403)
        if (request.method, path, query.get("uploadType")) == ("POST", f"/upload{_OBJECTS}", "multipart"):
            head = f"Content-Type: {request.headers['content-type']}\n\n".encode()
            about, data = (
                each.get_payload(decode=True)
                for each in email.message_from_bytes(head + request.data).get_payload()
            )
            return self._create(json.loads(about)["name"], data)
        if (request.method, path) == ("GET", _OBJECTS):
            return self._list(query.get("prefix", ""), int(query.get("pageToken", 0)))
        if request.method == "GET" and name in self.objects:
            return (
                Reply(200, self.objects[name]) if query.get("alt") == "media" else Reply.of(self._about(name))
            )
        if request.method == "GET" and name:
            return Reply.of({"error": {"code": 404, "message": "No such object"}}, 404)
        self.refused.append(f"{request.method} {request.target}")
        return Reply.of({"error": {"code": 403, "message": "Permission denied"}}, 403)

    def _create(self, name, data):
        if name in self.objects:  # to overwrite takes the permission to delete
            return Reply.of({"error": {"code": 403, "message": "Permission denied"}}, 403)
        self.objects[name] = data
        return Reply.of(self._about(name))

    def _about(self, name):
        size = str(len(self.objects[name]))
        return {"kind": "storage#object", "bucket": "records", "name": name, "size": size, "generation": "1"}

    def _list(self, prefix, at):
        below = (name.removeprefix(prefix).partition("/") for name in self.objects if name.startswith(prefix))
        names = sorted({prefix + first + slash for first, slash, _ in below})
        page = names[at : at + _PAGE]
        found = {
            "kind": "storage#objects",
            "prefixes": [name for name in page if name.endswith("/")],
            "items": [self._about(name) for name in page if not name.endswith("/")],
        }
        return Reply.of(found | ({"nextPageToken": str(at + _PAGE)} if at + _PAGE < len(names) else {}))
