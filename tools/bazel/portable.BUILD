# What libmuster.so needs of Abseil and protobuf. Debian's archives cannot go into a shared
# library, and its shared libraries need a new glibc.

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "abseil",
    srcs = glob(
        ["abseil/absl/%s/**/*.cc" % folder for folder in [
            "base",
            "container",
            "debugging",
            "hash",
            "numeric",
            "profiling",
            "status",
            "strings",
            "synchronization",
            "time",
            "types",
        ]],
        exclude = ["abseil/**/%s.cc" % name for name in [
            "*_test*",
            "*benchmark*",
            "print_hash_of",
            "test_*",
        ]],
    ),
    hdrs = glob([
        "abseil/absl/**/*.h",
        "abseil/absl/**/*.inc",
    ]),
    copts = ["-w"],
    includes = ["abseil"],
)

cc_library(
    name = "protobuf_lite",
    srcs = ["protobuf/src/google/protobuf/%s.cc" % name for name in [
        "arena",
        "arenastring",
        "extension_set",
        "generated_enum_util",
        "generated_message_util",
        "implicit_weak_message",
        "io/coded_stream",
        "io/zero_copy_stream",
        "io/zero_copy_stream_impl",
        "io/zero_copy_stream_impl_lite",
        "map",
        "message_lite",
        "parse_context",
        "repeated_field",
        "repeated_ptr_field",
        "stubs/common",
        "stubs/int128",
        "stubs/status",
        "stubs/stringpiece",
        "stubs/stringprintf",
        "stubs/structurally_valid",
        "stubs/strutil",
        "wire_format_lite",
    ]],
    hdrs = glob([
        "protobuf/src/**/*.h",
        "protobuf/src/**/*.inc",
    ]),
    copts = ["-w"],
    includes = ["protobuf/src"],
)
