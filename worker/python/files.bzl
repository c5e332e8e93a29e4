"""The files of the Python package, which the root package installs."""

PYTHON_FILES = [
    "muster/__init__.py",
    "muster/_arguments.py",
    "muster/_arrays.py",
    "muster/_batches.py",
    "muster/_call.py",
    "muster/_collectives.py",
    "muster/_dlpack.py",
    "muster/_errors.py",
    "muster/_groups.py",
    "muster/_job.py",
    "muster/_keys.py",
    "muster/_memory.py",
    "muster/_native.py",
    "muster/_objects.py",
    "muster/_pickling.py",
    "muster/_torch_streams.py",
    "muster/py.typed",
    "muster/registry.py",
    "muster/store.py",
]
