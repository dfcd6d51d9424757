"""What the client and the server share: errors, names, the message format and the wire protocol."""
