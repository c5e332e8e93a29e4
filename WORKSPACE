workspace(name = "muster")

load("//tools/bazel:system_libraries.bzl", "system_libraries")

# Bazel's built-in packages load these rule sets and would download them. We use
# native rules only, so stand-ins let the build run with no network.
[
    local_repository(
        name = name,
        path = "tools/bazel/offline_rules",
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_java",
        "rules_python",
    ]
]

system_libraries(name = "system")
