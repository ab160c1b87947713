"""The process that runs a Python model for the server.

A kind of model is a module with a function `load(source: Source, host: Host) -> Model`:

    class Echo(Model):
        def describe(self):
            return Description([Signature("echo", self.echo, concurrency=64)])

        def echo(self, jobs):
            for job in jobs:
                job.finish(job.head, job.body)

    def load(source, host):
        return Echo()

`model` holds what a kind implements, `job` what it is handed, and `host` what it may ask of the
server. Only the standard library is imported, until a tensor calls for NumPy.
"""

from .calls import Answer, Call
from .errors import Code, LoadError, Restart, ServerError
from .host import Host
from .job import Job
from .model import Description, Model, Signature, Source, TensorSpec

__all__ = [
    "Answer",
    "Call",
    "Code",
    "Description",
    "Host",
    "Job",
    "LoadError",
    "Model",
    "Restart",
    "ServerError",
    "Signature",
    "Source",
    "TensorSpec",
]
