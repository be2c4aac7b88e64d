"""The schedulers under test. Each is imported only in the process that runs it."""
