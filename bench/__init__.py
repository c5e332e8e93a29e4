"""Benchmarks of muster against other launchers and libraries. `./dev bench` runs them."""
