"""One service account, and the access tokens issued for it."""

import base64
import json
import math
import secrets
import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.cluster.pki import private_pem

DEFAULT_LIFETIME = 3600.0


class Tokens:
    def __init__(self, project: str) -> None:
        self.email = f"pitstop@{project}.iam.gserviceaccount.com"
        self.lifetime = DEFAULT_LIFETIME
        self._project = project
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        self._issued: dict[str, tuple[str, float]] = {}
        self._signed_since = 0

    def key_file(self, token_uri: str) -> Json:
        return {
            "type": "service_account",
            "project_id": self._project,
            "private_key_id": "sandbox",
            "private_key": private_pem(self._key),
            "client_email": self.email,
            "client_id": "1",
            "token_uri": token_uri,
        }

    def issue(self, principal: str) -> tuple[str, float]:
        """A new access token, and when it expires."""
        token, expiry = f"sandbox.{secrets.token_urlsafe()}", time.time() + self.lifetime
        self._issued[token] = principal, expiry
        return token, expiry

    def holder(self, token: str) -> str | None:
        principal, expiry = self._issued.get(token, (None, 0))
        return principal if time.time() < expiry else None

    def signer(self, jwt: str) -> str | None:
        """The service account, if it signed this JWT. Google's clients also send such JWTs as tokens."""
        try:
            header, payload, signature = jwt.split(".")
            signed = f"{header}.{payload}".encode()
            self._key.public_key().verify(_decode(signature), signed, padding.PKCS1v15(), hashes.SHA256())
            claims = json.loads(_decode(payload))
        except (ValueError, InvalidSignature):
            return None
        return self.email if claims["iat"] >= self._signed_since and time.time() < claims["exp"] else None

    def expire(self) -> None:
        # A JWT is dated to the second, so one signed again within that second would be the same token.
        next_second = math.floor(time.time()) + 1
        while (remaining := next_second - time.time()) > 0:
            time.sleep(remaining)
        self._signed_since = next_second
        self._issued.clear()


def _decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")
