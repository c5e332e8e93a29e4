"""Stands in for rules_python, which Bazel loads and this build never uses."""

def py_binary(**_kwargs):
    pass

def py_test(**_kwargs):
    pass
