"""TLS 1.3 with pinned certificates. A peer is whoever's certificate matches byte for byte."""

import ssl
from collections.abc import Sequence
from pathlib import Path

from dflc_node.errors import DflcError
from dflc_node.network.ciphers import PRIORITIZE_CHACHA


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
