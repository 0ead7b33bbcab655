"""A TLS listener beside the plaintext one, with a certificate made for the run."""

from pathlib import Path

from .requests import HOST
from .tools import output_of


def make_credentials(home: Path) -> tuple[dict[str, object], Path]:
    """The broker's settings, and a client's properties file."""
    key, certificate, store, client = (home / name for name in ("tls.key", "tls.crt", "tls.pem", "client.properties"))
    subject = ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{HOST}"]
    output_of("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate)
    store.write_text(key.read_text() + certificate.read_text())
    client.write_text(f"security.protocol=SSL\nssl.truststore.location={certificate}\n")
    return {"ssl.keystore.location": store}, client
