"""Plugins: finding them, loading them and running their code."""
