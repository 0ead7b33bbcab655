"""Certificates and signed tokens, made with openssl."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NEW_KEY = {"ec": ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa": ["-newkey", "rsa:2048"]}
LOOPBACK = "subjectAltName=IP:127.0.0.1"


def openssl(*words, stdin=None):
    done = subprocess.run(["openssl", *words], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Identity:
    """A key and its certificate. Without an issuer it is an authority, and without extensions of version 1."""

    def __init__(self, home, name, issuer=None, subject=None, extensions=LOOPBACK, kind="ec", days=2):
        self.key, self.crt, self.pem = (home / f"{name}.{ending}" for ending in ("key", "crt", "pem"))
        request = ["req", *NEW_KEY[kind], "-nodes", "-keyout", self.key, "-subj", subject or f"/CN={name}"]
        if issuer:
            (home / "extensions").write_text(extensions or "")
            signer = ["-CA", issuer.crt, "-CAkey", issuer.key, "-days", str(days)]
            signer += ["-extfile", home / "extensions"] if extensions else []
            openssl("x509", "-req", *signer, "-out", self.crt, stdin=openssl(*request))
        else:
            openssl(*request, "-x509", "-addext", extensions, "-out", self.crt)
        self.chain = self.crt.read_text() + (issuer.chain if issuer else "")
        self.pem.write_text(self.key.read_text() + self.chain)

    def pkcs12(self, password, with_key=True):
        file = self.pem.with_suffix(".p12")
        content = ["-in", self.pem] if with_key else ["-nokeys", "-in", self.crt]
        openssl("pkcs12", "-export", *content, "-passout", f"pass:{password}", "-out", file)
        return file

    def encrypted_key(self, password):
        return openssl("pkcs8", "-topk8", "-in", self.key, "-passout", f"pass:{password}").decode()


def _base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Signer:
    """An RSA key that signs tokens."""

    def __init__(self, home, name):
        self.name, self.key = name, home / f"{name}.key"
        openssl("genrsa", "-out", self.key, "2048")
        modulus = bytes.fromhex(openssl("rsa", "-in", self.key, "-noout", "-modulus").decode().split("=")[1].strip())
        self.jwks = json.dumps({"keys": [{"kty": "RSA", "kid": name, "n": _base64url(modulus), "e": "AQAB"}]})

    def token(self, algorithm="RS256", **changes):
        claims = {"sub": "olga", "iss": "issuer", "aud": "kafka", "exp": int(time.time()) + 600, **changes}
        signed = ".".join(_base64url(json.dumps(it).encode()) for it in ({"alg": algorithm, "kid": self.name}, claims))
        signature = b"" if algorithm == "none" else openssl("dgst", "-sha256", "-sign", self.key, stdin=signed.encode())
        return f"{signed}.{_base64url(signature)}"


class Issuer(ThreadingHTTPServer):
    """Publishes its signer's key on loopback, and grants tokens to the one client that it knows."""

    def __init__(self, signer, client_id, client_secret, identity=None):
        super().__init__(("127.0.0.1", 0), _IssuerHandler)
        self.signer, self.url = signer, f"{'https' if identity else 'http'}://127.0.0.1:{self.server_port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.pem)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.authorization = "Basic " + base64.b64encode(f"{client_id}:{client_secret}".encode()).decode()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _IssuerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, self.server.signer.jwks)

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] == self.server.authorization and b"grant_type=client_credentials" in form:
            self._answer(200, json.dumps({"access_token": self.server.signer.token(), "expires_in": 600}))
        else:
            self._answer(401, "{}")

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
