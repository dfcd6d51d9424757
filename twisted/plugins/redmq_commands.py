"""Registers the native protocol's built-in commands, for `getPlugins(ICommand)` and for the broker alike."""

from twisted.plugin import IPlugin
from zope.interface import alsoProvides

from redmq_server import ICommand
from redmq_server.protocols.native.commands import COMMANDS

for _command in COMMANDS:
    alsoProvides(_command, IPlugin, ICommand)
    globals()[_command.__name__.upper()] = _command
