"""AMQP's encoding of tables and properties. A stored message keeps its properties in it, so the broker needs it too."""
