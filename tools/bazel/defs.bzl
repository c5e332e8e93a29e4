"""Macros shared by the BUILD files."""

# The parts of the launcher that work on each message, line or process. The rest
# is compiled for size, since every node keeps most of the binary in memory.
_HOT = (
    "launcher/base",
    "launcher/core",
    "launcher/runtime/net",
    "launcher/runtime/output",
    "launcher/runtime/process",
    "launcher/runtime/snapshots",
    "launcher/runtime/tcpstore",
)

def _compile(rule, copts = [], deps = [], **kwargs):
    package = native.package_name()
    if package.startswith("launcher/") and not package.startswith(_HOT):
        copts = ["-Os"] + copts
    header = "for_tests" if "-O0" in copts else "for_size" if "-Os" in copts else "optimised"
    rule(
        copts = copts + ["-include", "tools/bazel/%s.h" % header],
        deps = deps + ["//tools/bazel:" + header],
        **kwargs
    )

def cc_library(name, **kwargs):
    """Bazel's own, with a precompiled header."""
    _compile(native.cc_library, name = name, **kwargs)

def cc_binary(name, **kwargs):
    """Bazel's own, with a precompiled header."""
    _compile(native.cc_binary, name = name, **kwargs)

def unit_test(name, deps, srcs = None, size = "small", libraries = "launcher_shared", **kwargs):
    """A GoogleTest program, built from NAME.cc unless `srcs` says otherwise."""
    _compile(
        native.cc_test,
        name = name,
        size = size,
        srcs = srcs or [name + ".cc"],
        copts = ["-O0"],
        deps = deps + ["@system//:gtest", "@system//:" + libraries],
        **kwargs
    )

def embedded_files(name, srcs, out):
    """Makes `out`, in which each file is {"its name", {"its bytes", its size}},"""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [out],
        cmd = """for file in $(SRCS); do
      echo "{\\"$${file##*/}\\", {"
      od -An -v -to1 "$$file" | tr ' ' '\\134' | sed 's/.*/"&"/'
      echo ", $$(wc -c <"$$file")}},"
    done >$@""",
    )

def proto_library_cc(name, imports = [], grpc = False, **kwargs):
    """The C++ code of NAME.proto.

    Args:
      name: the file's name, without its ending.
      imports: the names of the files that it imports.
      grpc: whether it declares a service.
      **kwargs: for the cc_library.
    """
    kinds = [".pb", ".grpc.pb"] if grpc else [".pb"]
    plugin = "--grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin)"
    srcs = [name + kind + ".cc" for kind in kinds]
    hdrs = [name + kind + ".h" for kind in kinds]
    native.genrule(
        name = name + "_sources",
        srcs = [proto + ".proto" for proto in [name] + imports],
        outs = srcs + hdrs,
        cmd = "protoc -I. --cpp_out=$(GENDIR) %s $(location %s.proto)" % (plugin if grpc else "", name),
    )
    cc_library(
        name = name,
        srcs = srcs,
        hdrs = hdrs,
        copts = ["-Os", "-w"],
        deps = [":" + proto for proto in imports],
        **kwargs
    )
