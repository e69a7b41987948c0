"""Simulation tests: seeded scenarios and Hypothesis state machines, checked by oracles and reference models."""
