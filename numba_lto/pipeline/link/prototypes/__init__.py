"""The prototype check: a call of linked code is right, or it is refused."""

from .declared import Verdict, check
from .definitions import Definitions
from .ltoir import as_call
from .reported import without_harmless_reports
from .text import expected_text, mismatch, parameter_types

__all__ = [
    "Definitions",
    "Verdict",
    "as_call",
    "check",
    "expected_text",
    "mismatch",
    "parameter_types",
    "without_harmless_reports",
]
