"""Who is let in to a server that the test has started, and what other users can see of its files."""

import os
import socket
import stat
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from lesionseg.label import access
from monai_ext.io.images import write_image
from tests.lesionseg.label.drawn import frame

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's table of sockets")
NOBODY = 65534


def status(client, connection, headers=""):
    address = urlsplit(client.url)
    with connection:
        connection.connect((address.hostname, address.port))
        connection.sendall(f"GET /info/ HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
        return int(connection.recv(12).split()[1])


@on_linux
@pytest.mark.parametrize(("anyone", "expected"), [(False, 403), (True, 200)])
def test_another_user_is_let_in_only_on_request(start, monkeypatch, anyone, expected):
    client = start(anyone=anyone)
    assert status(client, socket.socket()) == 200
    theirs = socket.socket()
    if os.geteuid() == 0:
        os.fchown(theirs.fileno(), NOBODY, -1)
    else:  # Only root can give a socket away, so the server becomes the other user.
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert status(client, theirs) == expected


@on_linux
def test_a_client_is_known_by_its_socket_and_not_by_what_it_says(start):
    assert status(start(), socket.socket(), "X-Forwarded-For: 192.0.2.1\r\n") == 200


@on_linux
def test_a_connection_whose_owner_cannot_be_told_is_refused(start, monkeypatch):
    monkeypatch.setattr(access, "socket_owner", lambda *ends: None)
    answer = requests.get(f"{start().url}/info/")
    assert answer.status_code == 403 and "--allow-anyone" in answer.text


@pytest.mark.parametrize(("listen", "call"), [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")])
def test_both_ways_of_asking_know_an_open_connection_and_not_a_closed_one(listen, call):
    try:
        listener = socket.create_server((listen, 0), family=socket.AF_INET6 if ":" in listen else socket.AF_INET)
        caller = socket.create_connection((call, listener.getsockname()[1]))
    except OSError:
        pytest.skip("no IPv6 here")
    accepted, client = listener.accept()
    with listener, caller, accepted:
        ends = client[:2], accepted.getsockname()[:2]
        assert access.is_own_connection(*ends) and access.is_in_own_process(*ends)
        caller.close()
        assert not access.is_own_connection(*ends) and not access.is_in_own_process(*ends)


def test_other_sites_pages_are_kept_out(start):
    url = start(origins=["http://localhost:3000/"]).url

    def answer(**headers):
        return requests.get(f"{url}/info/", headers=headers)

    assert answer().ok and answer(Origin=url).ok
    assert answer(Origin="http://localhost:3000").headers["access-control-allow-origin"] == "http://localhost:3000"
    foreign = [{"Origin": "http://site.example"}, {"Origin": "null"}, {"Host": "site.example"}]
    assert {answer(**headers).status_code for headers in (*foreign, {"Sec-Fetch-Site": "cross-site"})} == {403}
    assert "script" not in requests.get(url).text and requests.get(f"{url}/docs").status_code == 404


def test_uploads_and_copies_lie_where_only_the_owner_can_go(start, studies, tmp_path):
    write_image(studies / "a.png", frame(0)[0])
    client = start()
    (private,) = (path for path in (studies / "lesionseg").iterdir() if path.is_dir())
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    session = client.create_session(str(studies / "a.png"))["session_info"]["image"]
    for path in (session, client.next_sample("random", {})["path"], tempfile.gettempdir()):
        assert Path(path).is_relative_to(private)
