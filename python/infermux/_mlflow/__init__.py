"""Runs the `python_function` flavour of MLflow's models, with MLflow itself."""
