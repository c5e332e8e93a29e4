"""Whether launcher/base/linkage/untracked_tags.cc is needed, and can work."""

# Only a gRPC with the list of tags has either: the search, unless it is inlined or
# stripped, and a function that takes a file and a line under the same #ifndef NDEBUG.
_SIGNS_OF_THE_LIST = ["cq_check_tag", "grpc_cq_internal_refP21grpc_completion_queuePKc"]

# How each mangled name starts and ends. Between them is the name of Abseil's release.
_WRAPPED = {
    "BEGIN_OP": ("_Z16grpc_cq_begin_op", "opP21grpc_completion_queuePv"),
    "END_OP": (
        "_Z14grpc_cq_end_opP21grpc_completion_queuePvN4absl",
        "6StatusEPFvS1_P18grpc_cq_completionES1_S6_b",
    ),
}

def _symbols(ctx, library, options):
    result = ctx.execute(["nm", "--format=just-symbols", library] + options)
    if result.return_code != 0:
        fail("\n%s\nCannot read gRPC's symbols. Check that binutils is installed." % result.stderr)
    return result.stdout

def grpc_wraps(ctx, library):
    """Finds the functions to wrap, and fails if the linker's --wrap would miss them.

    Args:
      ctx: the repository rule's context.
      library: the path of gRPC's archive or shared library.

    Returns:
      The mangled names, by the macros that hold them. Empty if gRPC has no list of tags.
    """
    symbols = _symbols(ctx, library, [] if library.endswith(".a") else ["--dynamic"])
    if not any([sign in symbols for sign in _SIGNS_OF_THE_LIST]):
        return {}

    # --wrap redirects only undefined symbols, as in calls between an archive's members.
    undefined = _symbols(ctx, library, ["--undefined-only"]).splitlines()
    wraps = {
        macro: name
        for macro, (start, end) in _WRAPPED.items()
        for name in undefined
        if name.startswith(start) and name.endswith(end)
    }
    if len(wraps) < len(_WRAPPED):
        fail("\n%s has the debugging check that makes large jobs slow, " % library +
             "and the linker cannot wrap grpc_cq_begin_op and grpc_cq_end_op to avoid it: " +
             "the library is shared, or their signatures have changed. Use a gRPC built with " +
             "NDEBUG (`./dev --conda`), or adapt launcher/base/linkage/untracked_tags.cc.")
    return wraps
