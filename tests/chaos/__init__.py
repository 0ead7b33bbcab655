"""A real cluster and real clients under faults. See docs/internals/chaos.md."""
