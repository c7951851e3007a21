"""Encrypts and authenticates packets with AES-CCM. docs/security.md specifies the format."""

import hmac
import os
import re
import secrets
from pathlib import Path
from typing import Literal

from semcam.errors import InputError, PacketError
from semcam.validation import validate_bytes
from semcam.wire.packet import MAX_BYTES, compute_checksum, strip_checksum

KEY_BYTES = 32
ENCRYPTION_OVERHEAD_BYTES = 14
"""The most that encryption adds: a header and a tag, minus the checksum that the tag replaces."""
_HEADER_BYTES = 7
_TAG_BYTES = 8
_FINGERPRINT_BYTES = 6
_SEQUENCE_BITS = 52
_MAX_PACKETS_PER_BOOT = 1 << 40

Direction = Literal["up", "down"]


def generate_key() -> bytes:
    """Return a new random camera key."""
    return secrets.token_bytes(KEY_BYTES)


def parse_key(text: str, source: object) -> bytes:
    """Return the key that `text` spells in hexadecimal. An error message names `source`."""
    try:
        return check_key(bytes.fromhex(text))
    except ValueError:
        raise InputError(f"{source} holds no key: that is 64 hexadecimal digits") from None


def read_key(path: str | os.PathLike[str]) -> bytes:
    """Return the key in a file that `semcam camera add` wrote."""
    key_path = Path(path)
    if re.fullmatch("[0-9a-fA-F]{64}", key_path.name) and not key_path.exists():
        # The usual error for a missing file would print the key.
        raise InputError("a key was given in place of its file's name: put it in a file")
    return parse_key(key_path.read_text("utf-8-sig", errors="replace"), source=path)


def check_key(key: object) -> bytes:
    """Return `key` as bytes, or raise `InputError` if it has the wrong type or length."""
    content = validate_bytes(key, "key")
    if len(content) != KEY_BYTES:
        raise InputError(f"key must be {KEY_BYTES} bytes, not {len(content)}")
    return content


def compute_fingerprint(key: bytes) -> str:
    """Return a public identifier of `key`, from which the key cannot be recovered."""
    return _derive_key(key, purpose="name")[:_FINGERPRINT_BYTES].hex()


def read_key_id(encrypted: bytes) -> int:
    """Return the 4-bit key ID in the header of an encrypted packet."""
    return encrypted[0] >> 4 if encrypted else 0


def _derive_key(key: bytes, purpose: str) -> bytes:
    return hmac.digest(check_key(key), f"semcam seal 1 {purpose}".encode(), "sha256")


class PacketCipher:
    """Encrypts and decrypts one direction of a camera's link.

    >>> cipher = PacketCipher(generate_key())
    >>> packet = b"\\x20body" + compute_checksum(b"\\x20body")
    >>> encrypted = cipher.encrypt(packet)
    >>> len(encrypted) - len(packet), cipher.decrypt(encrypted)[0] == packet
    (14, True)
    """

    def __init__(self, key: bytes, direction: Direction = "up") -> None:
        # These imports take 7 MB, which a sensor without a key saves.
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESCCM

        self._cipher = AESCCM(_derive_key(key, purpose=direction), tag_length=_TAG_BYTES)
        self._invalid_tag_error = InvalidTag
        self.key_id = _derive_key(key, purpose="hint")[0] >> 4
        """Every packet carries this, so that a server tries only a sixteenth of its keys."""
        # A random start needs no clock and no storage, either of which a power cut may roll back.
        self.first_sequence_number = secrets.randbelow(
            (1 << _SEQUENCE_BITS) - _MAX_PACKETS_PER_BOOT
        )
        self.next_sequence_number = self.first_sequence_number

    def encrypt(self, packet: bytes) -> bytes:
        """Encrypt `packet` under the next sequence number. The header is the nonce."""
        nonce = self.key_id << _SEQUENCE_BITS | self.next_sequence_number
        header = nonce.to_bytes(_HEADER_BYTES, "big")
        self.next_sequence_number += 1
        return header + self._cipher.encrypt(header, strip_checksum(packet), None)

    def try_decrypt(self, encrypted: bytes) -> tuple[bytes, int] | None:
        """Return the packet and its sequence number, or None if authentication fails."""
        if not _HEADER_BYTES + _TAG_BYTES < len(encrypted) <= MAX_BYTES:
            return None
        header = encrypted[:_HEADER_BYTES]
        try:
            body = self._cipher.decrypt(header, encrypted[_HEADER_BYTES:], None)
        except self._invalid_tag_error:
            return None
        sequence_number = int.from_bytes(header, "big") % (1 << _SEQUENCE_BITS)
        return body + compute_checksum(body), sequence_number

    def decrypt(self, encrypted: bytes) -> tuple[bytes, int]:
        """Return the packet and its sequence number, or raise `PacketError`."""
        decrypted = self.try_decrypt(encrypted)
        if decrypted is None:
            raise PacketError("the packet is forged, damaged or not encrypted with this key")
        return decrypted
