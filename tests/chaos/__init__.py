"""The chaos run: `./dev chaos`."""
