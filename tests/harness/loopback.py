"""An HTTP server in the test's own process, for what the binary or a browser is to call."""

import threading
from http.server import ThreadingHTTPServer

from harness.server import HOST


class LoopbackServer(ThreadingHTTPServer):
    """Serves from now until it is closed, as by `with`. `tls` is an `ssl.SSLContext`."""

    request_queue_size = 128

    def __init__(self, handler, tls=None, port=0):
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        super().__init__((HOST, port), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"{HOST}:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._thread.start()

    def server_close(self):
        # A failure to bind closes it too, and `shutdown` would then wait for ever.
        if self._thread.is_alive():
            self.shutdown()
        super().server_close()
