"""moto's S3 server on the loopback interface, with switches that make it misbehave."""

import io
import logging
import os
import threading
import time

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wrappers import Response
from werkzeug.wsgi import get_input_stream


class S3Server:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.requests = []
        self.delay = 0
        self.hides_what_is_missing = False
        """As S3 does for a client that may not list the bucket."""
        self.intercept = lambda method: None
        """May wait, or return a WSGI application that answers in the place of S3."""
        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, respond):
        self.requests.append(request["REQUEST_METHOD"])
        time.sleep(self.delay)
        return (self.intercept(request["REQUEST_METHOD"]) or self._s3)(request, respond)

    def _s3(self, request, respond):
        """moto now and then answers 500 when requests for one object overlap."""
        request["wsgi.input"] = io.BytesIO(get_input_stream(request).read())  # a client may stall
        with self._lock:
            response = Response.from_app(self._moto, request, buffered=True)
        if self.hides_what_is_missing and response.status_code == 404:
            response = Response("<Error><Code>AccessDenied</Code></Error>", 403)
        return response(request, respond)

    def new_bucket(self):
        return self._backend.create_bucket(f"team-{os.urandom(4).hex()}", "us-east-1").name

    def files(self, bucket):
        return {name: key.value for name, key in self._backend.get_bucket(bucket).keys.items()}

    def put(self, bucket, name, data):
        self._backend.put_object(bucket, name, data)

    def environment(self, bucket):
        remote = {"NUMBA_LTO_REMOTE": f"s3://{bucket}/kernels"}
        return remote | {"NUMBA_LTO_REMOTE_KEY": "the team's secret"} | self.client_environment()

    def client_environment(self):
        """Everything is given, so that no client looks anywhere else."""
        endpoint = f"http://127.0.0.1:{self._server.server_port}"
        return {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
