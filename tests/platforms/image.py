"""Starts the image as a platform does: with variables and mounts, and with no flag for a host or a port."""

import json

from deploy.pod import instruction, start_container
from harness import Server, free_ports
from harness.server import HOST

COMMAND = json.loads(instruction("CMD"))


class Unflagged(Server):
    def _listener_flags(self, command, host):
        return []


def start_image(stack, folder, args, port_variable, variables, mounts):
    """`port_variable` gets the server's `http_port`. `mounts` gives the folder behind each path."""

    def start(*words, **options):
        return stack.enter_context(Unflagged(*words, ports=ports, wait=None, **options))

    ports = free_ports(3)
    variables = {"INFERMUX_HOST": HOST, "INFERMUX_SETTLE_SECS": 0, port_variable: ports[0], **variables}
    container = {
        "args": args,
        "env": [{"name": name, "value": str(value)} for name, value in variables.items()],
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            *({"name": path, "mountPath": path, "readOnly": True} for path in mounts),
        ],
    }
    return start_container(start, folder, container, mounts)
