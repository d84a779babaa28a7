"""`baton report` and `baton trace`."""
