"""Users' own operations: workloads that are judged against a reference function, and not against a formula of ours.

`case.py` is what they share. They are declared in three ways: with a decorator (`declared.py`), by example arrays
(`given.py`), or as a KernelBench problem (`kernelbench.py`). All of this runs where the device is.
"""
