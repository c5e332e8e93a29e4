"""The libraries that muster uses, as targets in the repository @system.

Their headers are on the compiler's own path, so only binaries, shared libraries
and tests depend on these targets, and choose between static and shared linking.

They are the distribution's, unless ./dev sets one of these variables:
  MUSTER_CONDA      a conda environment that has them all
  MUSTER_PORTABLE   a folder with an old glibc and the sources that portable.BUILD names
  MUSTER_GLOO       Gloo's source
"""

_ABSEIL = [
    "absl_flat_hash_map",
    "absl_flat_hash_set",
    "absl_random_random",
    "absl_statusor",
    "absl_str_format",
    "absl_strings",
    "absl_time",
]

_C_LIBRARY = ["dl", "m", "pthread", "rt", "util"]

# Debian's libunwind.a, which glog wants, is not position-independent. A program
# that has //launcher/linkage needs neither it nor the shared one.
_NEVER_STATIC = _C_LIBRARY + ["unwind"]

_GTEST = ["gmock", "gtest_main", "gtest", "pthread"]

def _shared(names):
    return ["-Wl,--as-needed"] + ["-l" + name for name in names]

def _static(names):
    archives = ["-l:lib%s.a" % name for name in names if name not in _NEVER_STATIC]
    return (
        ["-Wl,--start-group"] + archives + ["-Wl,--end-group"] +
        _shared(_NEVER_STATIC) + ["-static-libgcc"]
    )

def _library_names(ctx, options, packages):
    result = ctx.execute(["pkg-config", "--libs-only-l"] + options + packages)
    if result.return_code != 0:
        fail("Libraries are missing; `./dev setup` installs them.\n" + result.stderr)
    flags = result.stdout.replace("\n", " ").split(" ")
    return {flag[2:]: None for flag in flags if flag.startswith("-l")}.keys()

def _from_distribution(ctx):
    launcher = _library_names(ctx, ["--static"], ["grpc++", "protobuf", "libglog"] + _ABSEIL)
    launcher += ["sqlite3", "yaml-cpp"]
    return {
        "abseil": {"linkopts": _shared(_library_names(ctx, [], _ABSEIL))},
        "codecs": {"linkopts": _shared(["lz4", "zstd"])},
        "gloo": {"linkopts": _shared(["gloo"])},
        "gtest": {"linkopts": _shared(_GTEST)},
        "launcher_shared": {"linkopts": _shared(launcher + ["uv"])},
        "launcher_static": {"linkopts": _static(launcher + ["uv_a", "stdc++", "gcc_eh"])},
        "protobuf_lite": {"linkopts": _shared(["protobuf-lite"])},
    }

# conda-forge has no archives of gRPC, and no Gloo. pkg-config takes half a minute on its files.
def _from_conda(ctx, prefix):
    files = sorted([file.basename for file in ctx.path(prefix + "/lib").readdir()])
    abseil = [file[3:-3] for file in files if file.startswith("libabsl_") and file.endswith(".so")]
    launcher = ["grpc++", "grpc", "gpr", "protobuf", "glog", "gflags", "ssl", "crypto"]
    launcher += ["sqlite3", "yaml-cpp", "uv", "z"] + abseil + _C_LIBRARY
    return {
        "abseil": {"linkopts": _shared(abseil + _C_LIBRARY)},
        "codecs": {"linkopts": _shared(["lz4", "zstd"])},
        "gloo": {},
        "gtest": {"linkopts": _shared(_GTEST)},
        "launcher_shared": {"linkopts": _shared(launcher)},
        "launcher_static": {"linkopts": _shared(launcher)},
        "protobuf_lite": {"linkopts": _shared(["protobuf-lite"])},
    }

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
        ] + _shared(_C_LIBRARY),
    }
    return usual | {
        "abseil": {"deps": ["//portable:abseil", ":old_glibc"]},
        "codecs": {"linkopts": ["-l:liblz4.a", "-l:libzstd.a"]},
        "launcher_static": usual["launcher_static"] | {"deps": [":old_glibc"]},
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
    conda = ctx.os.environ.get("MUSTER_CONDA")
    portable = ctx.os.environ.get("MUSTER_PORTABLE")
    gloo = ctx.os.environ.get("MUSTER_GLOO")
    targets = _from_conda(ctx, conda) if conda else _from_distribution(ctx)
    if portable:
        targets = _portable(ctx, portable, targets)
    targets |= _gloo_from_source(ctx, gloo) if gloo else {"gloo_headers": {}}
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
    environ = ["CUDA_HOME", "MUSTER_CONDA", "MUSTER_GLOO", "MUSTER_PORTABLE", "PKG_CONFIG_PATH"],
)
