"""The part of Triton's Python back end that runs in a model's process.

It runs in the model's own environment, so it needs only Python 3.8 and NumPy, and not headrace.
"""
