"""Messages that the brokers send by themselves, by a cron line or at an interval."""
