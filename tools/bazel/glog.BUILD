# glog, configured to use the compiler's unwinder. Debian's uses libunwind, whose
# archive cannot go into a position-independent program. The public headers are Debian's.

_FEATURES = [
    "HAVE__UNWIND_BACKTRACE",
    "HAVE___ATTRIBUTE__",
    "HAVE___SYNC_VAL_COMPARE_AND_SWAP",
    "HAVE_ALIGNED_STORAGE",
    "HAVE_CXX11_NULLPTR_T",
    "HAVE_FCNTL",
    "HAVE_LIB_GFLAGS",
    "HAVE_PREAD",
    "HAVE_PTHREAD",
    "HAVE_PWD_H",
    "HAVE_PWRITE",
    "HAVE_RWLOCK",
    "HAVE_SIGACTION",
    "HAVE_SYS_SYSCALL_H",
    "HAVE_SYS_TIME_H",
    "HAVE_SYS_UTSNAME_H",
    "HAVE_SYSLOG_H",
    "HAVE_UNISTD_H",
    "GLOG_THREAD_LOCAL_STORAGE thread_local",
    "GOOGLE_NAMESPACE google",
    "_START_GOOGLE_NAMESPACE_ namespace google {",
    "_END_GOOGLE_NAMESPACE_ }",
]

genrule(
    name = "config",
    outs = ["generated/config.h"],
    cmd = "printf '#define %%s\\n' '%s' >$@" % "' '".join(_FEATURES),
)

cc_library(
    name = "glog",
    srcs = glob([
        "src/*.h",
        "src/base/*.h",
    ]) + [
        "src/demangle.cc",
        "src/logging.cc",
        "src/raw_logging.cc",
        "src/signalhandler.cc",
        "src/symbolize.cc",
        "src/utilities.cc",
        "src/vlog_is_on.cc",
        ":config",
    ],
    copts = [
        "-std=c++17",
        "-w",
        # As with the other libraries, the sanitizers check only our use of it.
        "-fno-sanitize=all",
    ],
    includes = ["generated"],
    visibility = ["//visibility:public"],
)
