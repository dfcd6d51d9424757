"""TLS for the listeners."""

import logging
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL, crypto
from twisted.internet.interfaces import IProtocolFactory, IReactorTime, ITransport
from twisted.internet.protocol import connectionDone
from twisted.internet.ssl import Certificate, CertificateOptions, trustRootFromCertificates
from twisted.protocols.tls import BufferingTLSTransport, TLSMemoryBIOFactory
from twisted.python.failure import Failure

from redmq_server.model.errors import StartupError
from redmq_server.service.settings import Certificates

log = logging.getLogger(__name__)


def secure(
    factory: IProtocolFactory, certificates: Certificates, clock: IReactorTime, handshake_seconds: float
) -> IProtocolFactory:
    class TransportWithHandshakeTimeout(BufferingTLSTransport):
        """A front end that gives up on a peer says goodbye first, and that would wait for the handshake."""

        def makeConnection(self, transport: ITransport) -> None:
            self._deadline = clock.callLater(handshake_seconds, self._abort_unfinished_handshake)
            super().makeConnection(transport)  # type: ignore[no-untyped-call]

        def connectionLost(self, reason: Failure = connectionDone) -> None:
            if self._deadline.active():
                self._deadline.cancel()
            super().connectionLost(reason)

        def _abort_unfinished_handshake(self) -> None:
            if self.getHandle().get_peer_finished() is None:  # type: ignore[no-untyped-call]
                self.abortConnection()  # type: ignore[no-untyped-call]

    secured = TLSMemoryBIOFactory(_options(certificates), False, factory, clock)
    secured.protocol = TransportWithHandshakeTimeout
    return secured


def check(certificates: Certificates) -> None:
    """Raise StartupError unless they can be served."""
    _options(certificates)


def warn_if_expired(certificates: Certificates) -> None:
    expiry = x509.load_pem_x509_certificates(certificates.chain)[0].not_valid_after_utc
    if expiry < datetime.now(UTC):
        log.warning("The certificate in --tls-cert expired on %s, so clients will refuse it", expiry.date())


def _options(certificates: Certificates) -> CertificateOptions:
    """Twisted's defaults apply: TLS 1.2 or later, with forward secrecy preferred."""
    own, *intermediates = _read_certificates(certificates.chain, "--tls-cert")
    trusted = None
    if certificates.client_authorities is not None:
        authorities = _read_certificates(certificates.client_authorities, "--tls-client-ca")
        trusted = trustRootFromCertificates([Certificate(authority) for authority in authorities])
    options = CertificateOptions(_read_key(certificates.key), own, extraCertChain=intermediates, trustRoot=trusted)
    try:
        context = options.getContext()
    except SSL.Error as error:
        reasons = "; ".join(reason for _, _, reason in error.args[0])
        raise StartupError(f"--tls-cert and --tls-key are not a usable pair ({reasons}).") from None
    # Twisted fails the handshake of a client that offers only protocols that it was not told of, as browsers do.
    context.set_alpn_select_callback(lambda *_: SSL.NO_OVERLAPPING_PROTOCOLS)
    return options


def _read_certificates(pem: bytes, option: str) -> list[crypto.X509]:
    try:
        return [crypto.X509.from_cryptography(each) for each in x509.load_pem_x509_certificates(pem)]
    except ValueError:
        raise StartupError(f"The file in {option} holds no valid PEM certificate (BEGIN CERTIFICATE).") from None


def _read_key(pem: bytes) -> crypto.PKey:
    try:
        load_pem_private_key(pem, password=None, unsafe_skip_rsa_key_validation=True)
        return crypto.load_privatekey(crypto.FILETYPE_PEM, pem)
    except TypeError:
        raise StartupError("The TLS key has a passphrase: remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm, crypto.Error):
        raise StartupError(
            "There is no valid PEM private key (BEGIN PRIVATE KEY): name its file with --tls-key."
        ) from None
