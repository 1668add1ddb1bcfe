"""Whole networks: an embedding and a head that suit the data, around the shared stacks."""
