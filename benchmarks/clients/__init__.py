"""One module for each client library. Each has `prepared(job)`, `send(job, stopwatch)` and `read(job, stopwatch)`.

`prepared` makes the job's exchange and channels, and afterwards checks that the broker took every ack.
"""
