"""Odd requests by subject, with the answers that Kafka gave. test_differential.py sends them."""
