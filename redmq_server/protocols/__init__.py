"""The front ends. Each translates its protocol to calls on the broker, and decides nothing."""
