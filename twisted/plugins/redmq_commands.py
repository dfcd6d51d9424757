"""Registers the native protocol's built-in commands, for `getPlugins(ICommand)` and for the broker alike."""

from redmq_server.protocols.native.commands import COMMANDS

globals().update({command.__name__.upper(): command for command in COMMANDS})
