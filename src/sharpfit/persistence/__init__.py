"""The model file format. `sharpfit.storage` is its public interface.

Loading has four stages: `archive` reads the arrays, `encoding` parses the JSON into records,
`migrations` upgrades the records to the current version, and `schemas` validates them and builds
the objects. Saving runs `schemas`, `encoding` and `archive` in reverse.
"""
