"""One import that the template may make for the workers."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # A variable, its value or None to unset it, and whether it is only a default.
    Assignment = tuple[bytes, bytes | None, bool]

OPENING = "opening"  # The script begins with it, so the template keeps the script's order.
NAMED = "named"  # The user asked for it.
LEARNT = "learnt"  # It was seen to happen, after code that the template does not run.


class Step:
    def __init__(self, name: str, kind: str) -> None:
        self.name = name
        self.kind = kind
        self.parts: list[str] = []  # as in `from name import parts`
        # What the script has done by the time of the import.
        self.assignments: list[Assignment] = []
        self.unknown: set[bytes] = set()  # variables whose value the template cannot foresee
        self.folders: set[str] = set()  # new on sys.path
        self.may_have_seeded = True  # the generator of `random`

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Step:
        """The reverse of vars()."""
        step = cls("", "")
        vars(step).update(fields)
        return step
