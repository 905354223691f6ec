"""A key is a list of named parts, so that a miss can say which part changed."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Raise this when a change to numba_lto makes equal keys mean different results.
RECIPE = 2


def digest(*fields: bytes | str) -> str:
    hasher = hashlib.sha256()
    for field in fields:
        data = field.encode(errors="surrogatepass") if isinstance(field, str) else field
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


@dataclass(frozen=True)
class Key:
    stage: str
    subject: str
    """The kernel or source, for messages. It is not part of the digest."""
    parts: Mapping[str, str]

    @functools.cached_property
    def digest(self) -> str:
        fields = [text for part in self.parts.items() for text in part]
        return digest(str(RECIPE), self.stage, *fields)

    @property
    def history_digest(self) -> str:
        """Where the outlines of this subject's recent keys are kept."""
        return digest("history", self.stage, self.subject)

    def outline(self) -> dict[str, str]:
        return {name: digest(value)[:12] for name, value in self.parts.items()}

    def explain(self, earlier: Sequence[Mapping[str, str]]) -> str:
        """Say how this key differs from the nearest earlier outline."""
        if not earlier:
            return "not built before"
        now = self.outline()

        def changes(old: Mapping[str, str]) -> list[str]:
            changed = [name for name in now if name in old and now[name] != old[name]]
            return changed or [name for name in {**now, **old} if (name in now) != (name in old)]

        nearest = min(map(changes, earlier), key=len)
        if not nearest:
            return "its entry is missing or damaged"
        return ", ".join(nearest[:3]) + (" and more" if nearest[3:] else "") + " changed"
