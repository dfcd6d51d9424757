"""The earlier name of `ClientState`."""

from redmq_server.protocols.native.client_state import ClientState

Caller = ClientState
