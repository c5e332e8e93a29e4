"""`--preload auto`. docs/internals/warm-template.md has the design."""
