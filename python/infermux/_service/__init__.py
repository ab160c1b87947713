"""Serves a service in a worker.

Everything here reads a service through the attributes that ours and BentoML's have in common, so
one implementation serves both. `installed` holds what is particular to BentoML's own classes.
"""
