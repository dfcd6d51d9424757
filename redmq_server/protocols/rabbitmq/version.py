"""The release of RabbitMQ whose behaviour RedMQ follows. Clients and tools decide by it what they may ask for."""

RABBITMQ_VERSION = "3.13.7"
