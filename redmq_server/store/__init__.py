"""The only code that talks to Redis. docs/storage.md describes what it keeps there."""
