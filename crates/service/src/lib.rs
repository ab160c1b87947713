//! The front end for Python services.
