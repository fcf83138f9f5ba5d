import os
import socket
import threading
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from lesionseg.bundles import SHIPPED, find_bundle
from lesionseg.label.server import make_server, opened
from tests.lesionseg.label.drawn import Bright


@pytest.fixture
def studies(tmp_path):
    (tmp_path / "studies").mkdir()
    return tmp_path / "studies"


@pytest.fixture
def start(studies, monkeypatch):
    """Starts the real server in this process, around a model without a network. Gives MONAI Label's client for it."""
    from monailabel.client import MONAILabelClient

    def start(kind="frame", origins=(), anyone=False, host="127.0.0.1"):
        monkeypatch.setattr("lesionseg.label.rounds.load", lambda *_: Bright(kind))
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = stack.enter_context(socket.create_server((host, 0), family=family))
        server = make_server(
            stack.enter_context(opened(studies, find_bundle(SHIPPED[kind]))), listener, origins, anyone
        )
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        client = MONAILabelClient(url, tmpdir=str(studies.parent))
        client.url = url
        return client

    with patch.dict(os.environ), ExitStack() as stack:
        yield start
