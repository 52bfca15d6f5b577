"""The slow, salted hash under which a password's digest is stored."""

from __future__ import annotations

import hashlib
import hmac
import secrets

ROUNDS = 600_000  # stored with each hash, so it can be raised


def hash_digest(digest: str, rounds: int = ROUNDS, salt: str = "") -> str:
    salt = salt or secrets.token_hex(16)
    key = hashlib.pbkdf2_hmac("sha256", digest.encode(), salt.encode(), rounds)
    return f"pbkdf2-sha256${rounds}${salt}${key.hex()}"


def matches(digest: str, stored: str) -> bool:
    """Checks a digest. An unknown user takes just as long, so timing does not reveal names."""
    _, rounds, salt, _ = (stored or f"${ROUNDS}$$").split("$")
    return hmac.compare_digest(hash_digest(digest, int(rounds), salt), stored)
