# The part of Gloo that muster calls: four algorithms, on TCP.

package(default_visibility = ["//visibility:public"])

genrule(
    name = "config",
    srcs = ["gloo/config.h.in"],
    outs = ["generated/gloo/config.h"],
    cmd = """sed -E -e 's/@GLOO_VERSION_[A-Z]+@/0/' \\
        -e 's/#cmakedefine01 (GLOO_HAVE_TRANSPORT_TCP)$$/#define \\1 1/' \\
        -e 's/#cmakedefine01 (.*)/#define \\1 0/' $< >$@""",
)

cc_library(
    name = "headers",
    hdrs = glob(["gloo/**/*.h"]) + [":config"],
    includes = [
        ".",
        "generated",
    ],
)

cc_library(
    name = "gloo",
    srcs = glob(
        [
            "gloo/common/*.cc",
            "gloo/transport/*.cc",
            "gloo/transport/tcp/*.cc",
        ],
        exclude = ["gloo/common/win.cc"],
    ) + [
        "gloo/allgather.cc",
        "gloo/allreduce.cc",
        "gloo/broadcast.cc",
        "gloo/context.cc",
        "gloo/reduce.cc",
        "gloo/types.cc",
    ],
    copts = [
        "-std=c++17",
        "-w",
        # Newer C++ libraries no longer include it in passing.
        "-include",
        "cstdint",
    ],
    deps = [":headers"],
)
