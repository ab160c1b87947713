"""Installs and starts other servers and tools. The tests use these too."""
