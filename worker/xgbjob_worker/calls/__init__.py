"""What the client and the worker share for remote functions: how calls and their results travel."""
