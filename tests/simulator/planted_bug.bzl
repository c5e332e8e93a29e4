"""Shows that the simulator can find bugs."""

load("//tools/bazel:defs.bzl", "unit_test")

def planted_bug_test(name, source, right, wrong, breaks):
    """Runs the simulator on a copy of `source` with a bug in it.

    Args:
      name: what the bug is.
      source: a file of the core.
      right: a sed pattern for code in it; the build fails if there is none.
      wrong: what replaces that.
      breaks: part of the violation that the simulator must report.
    """
    edit = "s#%s#%s#" % (right.replace("$", "$$"), wrong)
    native.genrule(
        name = name + "_source",
        testonly = True,
        srcs = [source],
        outs = [name + ".cc"],
        cmd = "sed '%s' $< > $@ && ! cmp -s $< $@" % edit,
    )

    # The copy defines all of the original's symbols, so the linker leaves the
    # original in its archive.
    unit_test(
        name = name + "_test",
        size = "medium",
        srcs = [name + ".cc"],
        env = {"BROKEN_GUARANTEE": breaks},
        deps = [":planted_bug"],
    )
