"""The script of each worker of `launch`. It runs from the job's folder, and needs no muster."""

import linecache
import os
import pickle
import sys
import traceback


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # The function may change the variables.
    place = [os.environ[name] for name in ("MUSTER_GENERATION", "RANK", "WORLD_SIZE")]
    with open(os.path.join(folder, "call"), "rb") as file:
        version, path, lines = pickle.load(file)
        if version != sys.version_info[:2]:
            sys.exit(
                f"The function is from Python {version[0]}.{version[1]}, and cannot run on "
                f"{sys.executable}, which is {sys.version.split()[0]}. Set PYTHON_EXEC to another."
            )
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        for name, text in lines.items():
            linecache.cache[name] = (sum(map(len, text)), None, text, name)
        # Before 3.13, Python's own hook reads only files.
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = traceback.print_exception
        import cloudpickle

        function, args, kwargs = pickle.load(file)

    result = function(*args, **kwargs)

    with open(os.path.join(folder, ".".join(["result", *place])), "wb") as output:
        try:
            cloudpickle.dump(result, output)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"The result cannot be pickled: {error}. Return plain data.") from None


if __name__ == "__main__":
    main()
