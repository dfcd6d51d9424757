"""Streams in Redis. lua/stream.lua describes how they are kept."""
