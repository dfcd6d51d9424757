"""The commit loop, through which every send, settle and take reaches Redis."""
