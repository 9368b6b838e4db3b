"""A federation's certificate authority, its server certificate, and the nodes' key pairs."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fairfl_flower.security.cipher import Refused

LIFETIME = timedelta(days=3650)
AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fairfl-flower federation")])
SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fairfl-flower server")])
_USES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip


def new_private_key() -> bytes:
    return _generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def new_node_keys() -> tuple[bytes, str]:
    """The private key as a SuperNode reads it, and the public key as the SuperLink stores it."""
    key = _generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public.decode()


def authority_certificate(authority_key: bytes) -> bytes:
    return _sign(
        AUTHORITY,
        authority_key,
        authority_key,
        critical=[x509.BasicConstraints(ca=True, path_length=0), _usage("key_cert_sign")],
    )


def server_certificate(server_key: bytes, authority_key: bytes, hosts: Iterable[str]) -> bytes:
    """Also for loopback, where the proxy and `fairfl submit` reach the SuperLink."""
    names = [_general_name(host) for host in dict.fromkeys([*hosts, "localhost", "127.0.0.1"])]
    return _sign(
        SERVER,
        server_key,
        authority_key,
        critical=[x509.BasicConstraints(ca=False, path_length=None), _usage("digital_signature")],
        others=[x509.SubjectAlternativeName(names), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])],
    )


def public_key_in(certificate: bytes) -> str:
    """Raises ValueError if it is no certificate."""
    key = x509.load_pem_x509_certificate(certificate).public_key()
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def vouched_for(certificate: bytes, authority: bytes) -> str:
    """The server's public key: the authority certifies no other. TLS checks the names and the dates."""
    try:
        issuer = x509.load_pem_x509_certificate(authority)
        x509.load_pem_x509_certificate(certificate).verify_directly_issued_by(issuer)
    except (InvalidSignature, TypeError, ValueError):
        raise Refused("the hello's certificate is not of this federation") from None
    return public_key_in(certificate)


def _sign(
    subject: x509.Name,
    subject_key: bytes,
    signing_key: bytes,
    critical: Iterable[x509.ExtensionType],
    others: Iterable[x509.ExtensionType] = (),
) -> bytes:
    public, signer, now = load_key(subject_key).public_key(), load_key(signing_key), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=AUTHORITY,
        subject_name=subject,
        public_key=public,
        serial_number=x509.random_serial_number(),
        # A site's clock may be behind.
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + LIFETIME,
    )
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in critical:
        builder = builder.add_extension(extension, critical=True)
    for extension in (*identifiers, *others):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)


def _generate() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _usage(use: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{each: each == use for each in _USES})


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
