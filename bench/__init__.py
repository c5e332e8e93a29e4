"""Benchmarks of muster against other launchers. `./dev bench` runs them."""
