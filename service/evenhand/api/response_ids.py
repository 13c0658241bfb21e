"""Isolates stored responses between API keys, without state in the proxy.

A client sees only the upstream's response id encrypted under its own key, with a synthetic IV (HMAC-SHA-256) and a
SHAKE-256 keystream. A signature would not do: a client that saw the id could sign it with its own key.
"""

import base64
import hashlib
import hmac

from evenhand.errors import NotFound
from evenhand.protocol.serialization import JsonObject, get_object

_PREFIX = "resp_eh1"
"""Clients store these ids, so the prefix holds a format version."""
_TAG_LENGTH = 16
_ID_KEYS = ("id", "previous_response_id", "response_id")


class ResponseIdCipher:
    def __init__(self, api_key: bytes) -> None:
        self._tag_key = hmac.digest(api_key, b"response id tag", "sha256")
        self._stream_key = hmac.digest(api_key, b"response id stream", "sha256")

    def encrypt_id(self, upstream_id: str) -> str:
        plaintext = upstream_id.encode()
        tag = self._compute_tag(plaintext)
        return _PREFIX + base64.urlsafe_b64encode(tag + self._apply_keystream(tag, plaintext)).decode().rstrip("=")

    def decrypt_id(self, client_id: object, param: str) -> str:
        """Return the upstream's id. Raise `NotFound` if `client_id` was not issued to this key."""
        try:
            token = base64.urlsafe_b64decode(str(client_id).removeprefix(_PREFIX) + "==")
        except ValueError:
            token = b""
        tag = token[:_TAG_LENGTH]
        plaintext = self._apply_keystream(tag, token[_TAG_LENGTH:])
        if not hmac.compare_digest(tag, self._compute_tag(plaintext)):
            raise NotFound("This API key has no response with that id.", param=param, code="response_not_found")
        return plaintext.decode(errors="replace")

    def encrypt_payload(self, payload: JsonObject) -> bool:
        """Encrypt the response ids in a response or an event. Return whether it had any."""
        response = get_object(payload, "response") or payload
        keys = [key for key in _ID_KEYS if isinstance(response.get(key), str)]
        for key in keys:
            response[key] = self.encrypt_id(response[key])
        return bool(keys)

    def _compute_tag(self, plaintext: bytes) -> bytes:
        return hmac.digest(self._tag_key, plaintext, "sha256")[:_TAG_LENGTH]

    def _apply_keystream(self, tag: bytes, data: bytes) -> bytes:
        keystream = hashlib.shake_256(self._stream_key + tag).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
