"""A service account with a key, a person's login, and the access tokens issued for them."""

import base64
import json
import math
import secrets
import time
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.cluster.pki import private_pem
from pitstop_sandbox.simulator.cloud import Cloud, hex_id

DEFAULT_LIFETIME = 3600.0
PERSON = "engineer@example.test"
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"


@dataclass(frozen=True)
class Grant:
    principal: str
    scopes: str  # separated by spaces
    expiry: float

    @property
    def kubernetes_user(self) -> str:
        """Without the e-mail scope, GKE knows an account only by its number."""
        return self.principal if EMAIL_SCOPE in self.scopes else str(int(hex_id(self.principal), 16))[:21]


class Tokens:
    def __init__(self, cloud: Cloud) -> None:
        self.email = f"pitstop@{cloud.project}.iam.gserviceaccount.com"
        self.lifetime = DEFAULT_LIFETIME
        self._cloud = cloud
        # The smaller of the two sizes that Google issues. Every new client spends its time checking the key.
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=1024)
        self._refresh_token = secrets.token_urlsafe()
        self._issued: dict[str, Grant] = {}
        self._signed_since = 0

    def key_file(self, token_uri: str) -> Json:
        return {
            "type": "service_account",
            "project_id": self._cloud.project,
            "private_key_id": "sandbox",
            "private_key": private_pem(self._key),
            "client_email": self.email,
            "client_id": "1",
            "token_uri": token_uri,
        }

    def login_file(self) -> Json:
        """What `gcloud auth application-default login` writes."""
        return {
            "type": "authorized_user",
            "client_id": "sandbox",
            "client_secret": "sandbox",
            "refresh_token": self._refresh_token,
            "quota_project_id": self._cloud.project,
        }

    def issue(self, principal: str, scopes: str) -> tuple[str, float]:
        """A new access token, and when it expires."""
        token, expiry = f"sandbox.{secrets.token_urlsafe()}", time.time() + self.lifetime
        self._issued[token] = Grant(principal, scopes, expiry)
        return token, expiry

    def exchange(self, asked: Grant) -> tuple[str, float]:
        """As `issue`, at the token endpoint. A VM's ignores the scopes that the client asks for."""
        fixed = self._cloud.scenario.token_scopes
        return self.issue(asked.principal, asked.scopes if fixed is None else " ".join(fixed))

    def grant(self, token: str) -> Grant | None:
        found = self._issued.get(token)
        return found if found and time.time() < found.expiry else None

    def asked_for(self, form: dict[str, str]) -> Grant | None:
        """By a request to the token endpoint."""
        if form.get("refresh_token") == self._refresh_token:
            return Grant(PERSON, form.get("scope", EMAIL_SCOPE), math.inf)
        return self.signed(form.get("assertion", ""))

    def signed(self, jwt: str) -> Grant | None:
        """If the service account signed this JWT. Google's clients also send such JWTs as tokens."""
        try:
            header, payload, signature = jwt.split(".")
            signed = f"{header}.{payload}".encode()
            self._key.public_key().verify(_decode(signature), signed, padding.PKCS1v15(), hashes.SHA256())
            claims = json.loads(_decode(payload))
        except (ValueError, InvalidSignature):
            return None
        valid = claims["iat"] >= self._signed_since and time.time() < claims["exp"]
        return Grant(self.email, claims.get("scope", ""), claims["exp"]) if valid else None

    def expire(self) -> None:
        # A JWT is dated to the second, so one signed again within that second would be the same token.
        next_second = math.floor(time.time()) + 1
        while (remaining := next_second - time.time()) > 0:
            time.sleep(remaining)
        self._signed_since = next_second
        self._issued.clear()


def _decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")
