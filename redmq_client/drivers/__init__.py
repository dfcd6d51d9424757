"""The client's I/O: one driver for threads and one for asyncio."""
