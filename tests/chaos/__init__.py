"""A seeded run under random faults, judged from outside: `python -m tests.chaos`."""
