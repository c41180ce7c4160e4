"""Making a member's TLS key and certificate."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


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
