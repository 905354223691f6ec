"""A key is a list of named parts, so that a miss can say which part changed.

numba_lto's own identity is a part of every key, since its code decides what the others mean.
"""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..process.activity import Cause, Miss
from . import identity

_OWN_PART = "numba_lto"


def digest(*fields: bytes | str) -> str:
    hasher = hashlib.sha256()
    for each in fields:
        data = each.encode(errors="surrogatepass") if isinstance(each, str) else each
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


@dataclass(frozen=True)
class Key:
    stage: str
    subject: str
    """The kernel or source, for messages. It is not part of the digest."""
    parts: Mapping[str, str]
    labels: Mapping[str, str] = field(default_factory=dict)
    """What messages call some of the parts."""
    portable: "Key | None" = None
    """Under this key, and with no conditions, a portable bundle holds the same entry."""

    @functools.cached_property
    def digest(self) -> str:
        fields = [text for part in self.parts.items() for text in part]
        return digest(identity.own(), self.stage, *fields)

    @property
    def history_digest(self) -> str:
        """Return the name under which the outlines of this subject's recent keys are kept."""
        return digest("history", self.stage, self.subject)

    def outline(self) -> dict[str, str]:
        parts = {**self.parts, _OWN_PART: identity.own()}
        return {name: digest(value)[:12] for name, value in parts.items()}

    def explain(self, earlier: Sequence[Mapping[str, str]]) -> Miss:
        """Say how this key differs from the nearest earlier outline."""
        if not earlier:
            return Miss(Cause.NEW)
        now = self.outline()
        comparable = [old for old in earlier if old.get(_OWN_PART) == now[_OWN_PART]]
        if not comparable:
            return Miss(Cause.UPGRADED)

        def changes(old: Mapping[str, str]) -> list[str]:
            changed = [name for name in now if name in old and now[name] != old[name]]
            return changed or [name for name in {**now, **old} if (name in now) != (name in old)]

        nearest = min(map(changes, comparable), key=len)
        if not nearest:
            return Miss(Cause.LOST)
        shown = (self.labels.get(name, name) for name in nearest[:3])
        names = ", ".join(shown) + (" and more" if nearest[3:] else "")
        return Miss(Cause.CHANGED, f"{names} changed")
