"""Byte ranges over TLS, from a server that we did not write."""

import shutil
import socket
import subprocess
import time

import pytest

from support.chats import contents
from support.commands import bald_kit

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIGURATION = """
daemon off; master_process off; pid {root}/nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path {root}; proxy_temp_path {root}; fastcgi_temp_path {root};
    uwsgi_temp_path {root}; scgi_temp_path {root};
    keepalive_requests 3; gzip on; gzip_types *;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {root}/tls.pem; ssl_certificate_key {root}/tls.key; root {root};
        location = /plain.zip {{ return 302 http://127.0.0.1:{port}/samples.zip; }}
        location = /moved.zip {{ return 302 /samples.zip; }}
        location = /no-ranges.zip {{ max_ranges 0; alias {root}/samples.zip; }}
    }}
}}
"""


@pytest.fixture
def nginx(release):
    if NGINX is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    root = release.parent
    certificate = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.check_output(["openssl", *certificate.split(), "-out", "tls.pem", "-keyout", "tls.key"], cwd=root)
    (root / "nginx.conf").write_text(CONFIGURATION.format(root=root, port=port))
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", root / "nginx.conf"]) as process:
        while not (root / "nginx.pid").exists():
            assert process.poll() is None
            time.sleep(0.01)
        yield f"https://127.0.0.1:{port}"
        process.terminate()


def test_nginx_serves_the_same_images(release, nginx, tmp_path, monkeypatch):
    command = ("reference", "fetch", release, "--images", tmp_path / "images", "--connections", 2, "--url")
    assert "not trusted" in bald_kit(*command, f"{nginx}/samples.zip").err
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(release.parent / "tls.pem"))
    assert "https to plain http" in bald_kit(*command, f"{nginx}/plain.zip").err
    assert "ignores byte ranges" in bald_kit(*command, f"{nginx}/no-ranges.zip").err
    assert bald_kit(*command, f"{nginx}/moved.zip").status == 0
    assert contents(tmp_path / "images") == contents(release.parent / "release-images")
