import contextlib
import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from glassfit.cli.main import run
from glassfit.playground.server import LARGEST_REQUEST, listen
from tests.browser import serving
from tests.support import PENGUINS


@pytest.fixture(scope="module")
def address():
    with serving() as address:
        yield address


def request(address, path="/draw", body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=240)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_its_own_page_is_answered(address):
    status, text = request(address, body="{}", Origin=address.rstrip("/"))
    assert (status, list(json.loads(text)["figures"])) == (200, ["Accuracy", "Support vectors"])
    local = f"localhost:{urlsplit(address).port}"
    assert request(address, "/", Host=local, Origin=f"http://{local}")[0] == 200


@pytest.mark.parametrize(("path", "body"), [("/", None), ("/draw", "{}"), ("/panels", "{}")])
def test_foreign_headers_are_refused(address, path, body):
    for host in ("example.com", "127.0.0.1.example.com", ""):
        assert request(address, path, body, Host=host)[0] == 400
    for origin in ("http://example.com", "null", "http://127.0.0.1:1", f"{address[:-1]}.example.com"):
        assert request(address, path, body, Origin=origin)[0] == 403


def test_an_oversized_request_is_refused_whether_or_not_it_says_its_length(address):
    body = b" " * LARGEST_REQUEST + b"{}"
    assert request(address, body=body)[0] == 413
    assert request(address, body=iter([body]))[0] == 413


@pytest.mark.parametrize("path", ["/../pyproject.toml", "/static/play.css", "/play.js/..%2Fserver.py"])
def test_only_its_own_files_are_served(address, path):
    assert request(address, path)[0] == 404


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("not json", "not JSON"),
        ("[" * 5000, "not JSON"),
        ("[]", "JSON object"),
        ('{"path": "penguins.csv"}', "no knob 'path'"),
        ('{"data": "table"}', "data must be one of"),
        ('{"view": ["kernel"]}', "view must be one of"),
        ('{"view": "descent", "data": "rings"}', "The descent view shows"),
        ('{"points": 1000000}', "points must be a whole number from 20 to 600"),
        ('{"degree": 2.5}', "degree must be a whole number"),
        ('{"gamma": NaN}', "gamma must be a number from 0.01 to 100"),
        ('{"C": true}', "C must be a number"),
        ('{"added": "1,2"}', "triples"),
        ('{"added": "7,0,0"}', "impossible point"),
        ('{"moved": "0,inf,0"}', "impossible point"),
        (json.dumps({"added": "0,1,1;" * 201}), "At most 200"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_request_is_told_why(address, body, message):
    status, text = request(address, body=body)
    assert status == 400
    assert message in text


def test_the_command_serves_a_table_until_interrupted():
    start = "from glassfit.cli.main import main; main()"
    command = [sys.executable, "-c", start, "play", str(PENGUINS), "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            assert "bill_length_mm" in request(address, "/")[1]
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_the_command_says_why_it_cannot_start(tmp_path, capsys):
    with listen(0) as taken:
        assert run(["play", "--port", str(taken.getsockname()[1]), "--no-browser"]) == 2
    assert "Choose another --port" in capsys.readouterr().err
    (tmp_path / "one.csv").write_text("a,b\n1,x\n2,y\n")
    assert run(["play", str(tmp_path / "one.csv"), "--no-browser"]) == 2
    assert "two columns of numbers" in capsys.readouterr().err
    assert run(["play", "--sep", ";", "--no-browser"]) == 2
    assert "none was given" in capsys.readouterr().err
