"""Work that no client waits for: dead letters, deletions, sweeps, and watching memory."""
