"""The client processes, which write what they do and see into the history."""
