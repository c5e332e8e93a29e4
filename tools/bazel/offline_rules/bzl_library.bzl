"""Stands in for bazel_skylib, which Bazel loads and this build never uses."""

def bzl_library(**_kwargs):
    pass
