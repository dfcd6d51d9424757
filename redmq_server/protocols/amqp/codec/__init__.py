"""AMQP 0-9-1 as RabbitMQ speaks it: bytes in, values out, and back. Nothing here does I/O."""
