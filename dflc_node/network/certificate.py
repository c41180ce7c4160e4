"""Making a member's TLS key and certificate, and checking another member's."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_SIGNATURE = 64  # bytes, with which a certificate ends


def new_identity() -> tuple[str, str]:
    """A private key and its self-signed certificate, in PEM."""
    key = Ed25519PrivateKey.generate()
    certificate = _unsigned(key.public_key(), x509.random_serial_number()).sign(key, None)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private.decode(), certificate.public_bytes(Encoding.PEM).decode()


def certified_key(pem: str) -> bytes:
    """Return the public key. Raise ValueError unless `new_identity` could have written this text.

    OpenSSL looks certificates up by subject and key identifier, and ignores case and spacing in
    subjects. A member that could choose either could make its certificate hide another's.
    """
    try:
        given = x509.load_pem_x509_certificate(pem.encode())
        if not isinstance(key := given.public_key(), Ed25519PublicKey):
            raise ValueError("its key is not Ed25519")
        key.verify(given.signature, given.tbs_certificate_bytes)
    except (InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise ValueError("it is not signed by its own key") from error
    # The builder gives its bytes only once they are signed, and any key will do for that.
    expected = _unsigned(key, given.serial_number).sign(Ed25519PrivateKey.generate(), None)
    if len({each.public_bytes(Encoding.DER)[:-_SIGNATURE] for each in (given, expected)}) > 1:
        raise ValueError("its fields do not follow from its key")
    if pem != given.public_bytes(Encoding.PEM).decode():
        raise ValueError("it is not one certificate in canonical PEM")
    return key.public_bytes_raw()


def _unsigned(key: Ed25519PublicKey, serial: int) -> x509.CertificateBuilder:
    key_id = x509.SubjectKeyIdentifier.from_public_key(key)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"dflc {key_id.digest.hex()}")])
    # A Raspberry Pi has no clock, and may wake up in 1970.
    always = (datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC))
    return (
        x509.CertificateBuilder(name, name, key, None, *always)
        .serial_number(serial)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(key_id, critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id), critical=False
        )
    )
