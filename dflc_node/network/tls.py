"""TLS 1.3 with pinned certificates. A peer is whoever's certificate matches byte for byte."""

import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from dflc_node.errors import DflcError
from dflc_node.network.ciphers import PRIORITIZE_CHACHA


def new_identity() -> tuple[str, str]:
    """A private key and its self-signed certificate, in PEM."""
    key = Ed25519PrivateKey.generate()
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    # OpenSSL looks certificates up by subject and key identifier, so both must be unique.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"dflc {key_id.digest.hex()}")])
    # A Raspberry Pi has no clock, and may wake up in 1970.
    always = (datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(key_id, critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id), critical=False
        )
        .sign(key, None)
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private.decode(), certificate.public_bytes(Encoding.PEM).decode()


class Pins:
    def __init__(self, certificates: Sequence[str], own_pem: Path) -> None:
        self._members = {ssl.PEM_cert_to_DER_cert(pem): i for i, pem in enumerate(certificates)}
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.num_tickets = 0
        self.server.options |= PRIORITIZE_CHACHA
        for context in (self.client, self.server):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname = False
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=b"".join(self._members))
            try:
                context.load_cert_chain(own_pem)
            except ssl.SSLError:
                raise DflcError(f"{own_pem} is damaged; restore it from a backup") from None

    def member(self, session: ssl.SSLObject) -> int | None:
        return self._members.get(session.getpeercert(binary_form=True) or b"")
