"""A certificate authority of a test's own, and a certificate for loopback that serves both ends."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Certificates:
    def __init__(self, folder, address="127.0.0.1"):
        folder.mkdir(parents=True)
        self.ca, self.cert, self.key = (folder / name for name in ("ca.pem", "cert.pem", "key.pem"))
        self._signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._issuer = _name(f"authority {folder.name}")
        may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.ca.write_bytes(self._sign(self._issuer, self._signer, x509.BasicConstraints(True, None), may_sign))
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        self.cert.write_bytes(self._sign(_name("loopback"), key, names))
        self.key.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))

    def _sign(self, subject, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(self._issuer, subject, key.public_key(), serial, now - day, now + day)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=not isinstance(extension, x509.SubjectAlternativeName))
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self._signer, hashes.SHA256()).public_bytes(PEM)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
