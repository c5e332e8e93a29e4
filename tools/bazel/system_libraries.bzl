"""The libraries that muster uses, as targets in the repository @system.

Their headers are on the compiler's own path, so only binaries, shared libraries
and tests depend on these targets, and choose between static and shared linking.

They are the distribution's, unless ./dev sets one of these variables:
  MUSTER_CONDA      a conda environment that has them all
  MUSTER_PORTABLE   a folder with an old glibc and the sources that portable.BUILD names
  MUSTER_GLOG       glog's source, for the static binary
  MUSTER_GLOO       Gloo's source
"""

load(":grpc_wraps.bzl", "grpc_wraps")

# By pkg-config's names.
_ABSEIL = [
    "absl_flat_hash_map",
    "absl_flat_hash_set",
    "absl_random_random",
    "absl_statusor",
    "absl_str_format",
    "absl_strings",
    "absl_time",
]
_LAUNCHER = ["grpc++", "protobuf", "libssl", "libcrypto", "sqlite3", "yaml-cpp", "zlib"]

_C_LIBRARY = ["-ldl", "-lm", "-lpthread", "-lrt", "-lutil"]

# Links only if the launcher's libraries are complete.
_TRIAL = """
extern "C" void grpc_init(), uv_default_loop(), sqlite3_libversion();
int main() { grpc_init(), uv_default_loop(), sqlite3_libversion(); }
"""

def _run(ctx, command, **kwargs):
    result = ctx.execute(command, **kwargs)
    if result.return_code != 0:
        fail("\n%s\nThe libraries are incomplete. `./dev setup` installs them, and " % result.stderr +
             "`./dev --conda` builds without the system's.")
    return result.stdout

def _pkg_config(ctx, arguments):
    conda = ctx.os.environ.get("MUSTER_CONDA")
    if not conda:
        return _run(ctx, ["pkg-config"] + arguments)
    folders = {"PKG_CONFIG_LIBDIR": conda + "/lib/pkgconfig", "PKG_CONFIG_PATH": ""}
    return _run(ctx, [conda + "/bin/pkgconf"] + arguments, environment = folders)

def _libraries(ctx, arguments):
    """The -l flags that pkg-config gives, each once."""
    flags = _pkg_config(ctx, ["--libs-only-l"] + arguments).replace("\n", " ").split(" ")
    return {flag: None for flag in flags if flag.startswith("-l")}.keys()

def _abseil(ctx):
    """The parts that we use. Its headers also call its logging, where it has that."""
    known = [line.split(" ")[0] for line in _pkg_config(ctx, ["--list-all"]).splitlines()]
    return _ABSEIL + [name for name in ["absl_absl_check", "absl_absl_log"] if name in known]

def _shared(flags):
    return ["-Wl,--as-needed"] + flags + _C_LIBRARY

def _static(flags):
    archives = [
        flag if flag.startswith("-l:") else "-l:lib%s.a" % flag[2:]
        for flag in flags + ["-lstdc++", "-lgcc_eh"]
        if flag not in _C_LIBRARY
    ]
    return (
        ["-Wl,--start-group"] + archives + ["-Wl,--end-group", "-Wl,--as-needed"] +
        _C_LIBRARY + ["-static-libgcc"]
    )

def _with_static_glog(ctx, flags):
    """The target that links the archives of `flags`, and glog."""
    source = ctx.os.environ.get("MUSTER_GLOG")
    if not source:
        # Debian's libunwind.a, which its glog needs, is not position-independent. It
        # also defines the functions that throw exceptions, so the compiler's are taken first.
        first = ["-no-pie", "-Wl,--undefined=_Unwind_Resume", "-l:libgcc_eh.a"]
        return {"linkopts": first + _static(flags + ["-lglog", "-lgflags", "-lunwind", "-llzma"])}
    ctx.symlink(source + "/src", "glog_source/src")
    ctx.symlink(Label("//tools/bazel:glog.BUILD"), "glog_source/BUILD.bazel")
    return {"deps": ["//glog_source:glog"], "linkopts": _static(flags + ["-lgflags"])}

def _installed(ctx):
    abseil = _abseil(ctx)
    if ctx.os.environ.get("MUSTER_CONDA"):
        # conda-forge has no archives of gRPC, and its glog does not tell pkg-config.
        shared = _shared(_libraries(ctx, _LAUNCHER + abseil + ["libuv"]) + ["-lglog", "-lgflags"])
        static = {"linkopts": shared}

        # A Python may have loaded the machine's own, which is older than this compiler.
        own_runtime = ["-l:libstdc++.a"]
    else:
        own_runtime = []
        launcher = _libraries(ctx, ["--static"] + _LAUNCHER + abseil)
        shared = _shared(launcher + _libraries(ctx, ["libglog", "gflags", "libuv"]))
        static = _with_static_glog(ctx, launcher + _libraries(ctx, ["libuv-static"]))

    # Or what is missing would show only at the end of the build.
    ctx.file("trial.cc", _TRIAL)
    _run(ctx, ["g++", "trial.cc", "-o", "/dev/null"] + static["linkopts"])
    return {
        "abseil": {"linkopts": _shared(_libraries(ctx, abseil))},
        "codecs": {"linkopts": _shared(_libraries(ctx, ["liblz4", "libzstd"]))},
        "cxx_runtime": {"linkopts": own_runtime},
        "gloo": {"linkopts": _shared(["-lgloo"])},
        "gtest": {"linkopts": _shared(_libraries(ctx, ["gmock", "gtest_main"]))},
        "launcher_shared": {"linkopts": shared},
        "launcher_static": static,
        "protobuf_lite": {"linkopts": _shared(_libraries(ctx, ["protobuf-lite"]))},
    }

def _grpc_library(ctx):
    """The file that launcher_static links."""
    conda = ctx.os.environ.get("MUSTER_CONDA")
    if conda:
        return conda + "/lib/libgrpc.so"
    return _run(ctx, ["g++", "-print-file-name=libgrpc.a"]).strip()

# Only the linker sees the old glibc, so the objects are those of the usual build.
def _portable(ctx, folder, usual):
    ctx.symlink(folder + "/abseil", "portable/abseil")
    ctx.symlink(folder + "/protobuf", "portable/protobuf")
    ctx.symlink(Label("//tools/bazel:portable.BUILD"), "portable/BUILD.bazel")
    old_glibc = {
        "deps": ["@//tools/dist:newer_glibc"],
        "linkopts": [
            "--sysroot=%s/sysroot" % folder,
            "-B%s/sysroot/usr/lib64" % folder,
            "-L%s/sysroot/usr/lib64" % folder,
            "-L%s/gcc" % folder,
            "-static-libgcc",
        ] + _shared([]),
    }
    static = usual["launcher_static"]
    return usual | {
        "abseil": {"deps": ["//portable:abseil", ":old_glibc"]},
        "codecs": {"linkopts": ["-l:liblz4.a", "-l:libzstd.a"]},
        "launcher_static": static | {"deps": static["deps"] + [":old_glibc"]},
        "old_glibc": old_glibc,
        "protobuf_lite": {"deps": ["//portable:protobuf_lite"]},
    }

def _gloo_from_source(ctx, folder):
    ctx.symlink(folder + "/gloo", "gloo_source/gloo")
    ctx.symlink(Label("//tools/bazel:gloo.BUILD"), "gloo_source/BUILD.bazel")
    return {
        "gloo": {"deps": ["//gloo_source:gloo"]},
        "gloo_headers": {"deps": ["//gloo_source:headers"]},
    }

def _cuda_headers(ctx):
    include = ctx.path(ctx.os.environ.get("CUDA_HOME", "/usr/local/cuda")).get_child("include")
    found = all([include.get_child(name).exists for name in ["cuda_runtime_api.h", "nccl.h"]])
    if found:
        ctx.symlink(include, "cuda")
    return """cc_library(
    name = "cuda_headers",
    hdrs = glob(["cuda/**"], allow_empty = True),
    defines = {},
    includes = ["cuda"],
)""".format(["MUSTER_HAVE_CUDA_HEADERS"] if found else [])

def _system_libraries(ctx):
    portable = ctx.os.environ.get("MUSTER_PORTABLE")
    gloo = ctx.os.environ.get("MUSTER_GLOO")
    targets = _installed(ctx)
    if portable:
        targets = _portable(ctx, portable, targets)
    targets |= _gloo_from_source(ctx, gloo) if gloo else {"gloo_headers": {}}
    ctx.file("facts.bzl", "GRPC_WRAPS = %r\n" % grpc_wraps(ctx, _grpc_library(ctx)))
    ctx.file("BUILD.bazel", "\n".join(
        ['package(default_visibility = ["//visibility:public"])', _cuda_headers(ctx)] +
        [
            "cc_library(name = %r, linkopts = %r, deps = %r)" %
            (name, target.get("linkopts", []), target.get("deps", []))
            for name, target in targets.items()
        ],
    ))

system_libraries = repository_rule(
    implementation = _system_libraries,
    configure = True,
    environ = [
        "CUDA_HOME",
        "MUSTER_CONDA",
        "MUSTER_GLOG",
        "MUSTER_GLOO",
        "MUSTER_PORTABLE",
        "MUSTER_VERSIONS",
        "PKG_CONFIG_PATH",
    ],
)
