from tests.broker.conftest import play, redis

__all__ = ["play", "redis"]
