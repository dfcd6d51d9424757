"""The built-in handlers. They are ordinary plugins, which twisted/plugins/redmq_handlers.py registers."""
