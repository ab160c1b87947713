"""Each module here has a list `ROWS`, which the command finds, and a docstring that `--list` prints.

A row is a function that is given a `Rig`, starts servers with it, races them, and returns figures. `tiny.py`
is a short example.
"""
