"""The headers that are installed."""

PUBLIC_HEADERS = [
    "include/muster/buffers.hpp",
    "include/muster/collectives.h",
    "include/muster/collectives.hpp",
    "include/muster/core.h",
    "include/muster/core.hpp",
    "include/muster/muster.h",
    "include/muster/muster.hpp",
    "include/muster/objects.hpp",
    "include/muster/steps.h",
    "include/muster/steps.hpp",
    "include/muster/store.h",
    "include/muster/store.hpp",
]
