"""What the files for each library's generators share."""

from __future__ import annotations

import _random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Words = tuple[int, ...]

# How far a generator is replayed, to see whether its state follows from a seed.
MAX_DRAWS = 5_000_000


class UnknownOriginError(Exception):
    """This generator's state may or may not come from a seed."""

    def __init__(self, generator: object) -> None:
        super().__init__(f"{type(generator).__module__}.{type(generator).__qualname__}")


class Library:
    """Watches a library's generators, from the moment at which `module` has been loaded."""

    name: str
    mark: str  # an attribute that the real module has
    types: tuple[type, ...] = ()  # of the objects to look for; the collector must track them

    def __init__(self, module: Any, needs_worker: Callable[[str], None]) -> None:
        self._module = module
        self._needs_worker = needs_worker
        # What `survey` finds.
        self.has_seeded = False
        self.global_is_seeded = False
        self.drew_unseeded = False

    def adopt(self, generators: list[Any]) -> None:
        """Takes the generators that were made before the watch began, as by a .pth file."""

    def stop(self) -> None:
        """Leaves the library as it was."""
        raise NotImplementedError

    def survey(self, generators: list[Any]) -> None:
        """Takes all instances of `types`. Raises UnknownOriginError."""

    def renew(self) -> None:
        """In a worker. Reseeds the generators that were seeded from the system's entropy."""


def twister_follows(words: Words, origin: Words) -> bool:
    """Whether a Mersenne Twister, as of random and NumPy, gets from `origin` to these words."""
    if words == origin:
        return True
    twister = _random.Random(0)
    twister.setstate((*words, 0))
    wanted = twister.getrandbits(256).to_bytes(32, "little")
    twister.setstate((*origin, 0))
    size = 4 * len(origin)  # It makes all its words anew after yielding so many bytes.
    return any(
        twister.getrandbits(8 * size).to_bytes(size, "little").startswith(wanted)
        for _ in range(MAX_DRAWS // len(origin))
    )
