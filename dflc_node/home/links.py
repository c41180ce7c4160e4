"""The file `links`: for each upgrade, the certificate of the last round before it.

The genesis holds that round's state, and cannot hold a certificate, since its signers vary.
"""

from dflc_node.errors import DamageError
from dflc_node.home.home import Home
from dflc_node.storage import files
from dflc_node.storage.ledger import decode_entries, encode_entries
from dflc_node.storage.records import RecordReader, RecordWriter, preamble
from dflc_node.wire.messages import Certificate

LINKS = "links"


def read_links(home: Home) -> dict[bytes, Certificate]:
    """By the digest of the state. A cluster that had not yet run needs none."""
    reader = RecordReader(home.path / LINKS, "links")
    entries = (entry for _, body in reader.scan() for entry in decode_entries(body))
    links = {entry.state: entry for entry in entries if isinstance(entry, Certificate)}
    for genesis in home.genesis.lineage:
        if (last := genesis.handover) and last.round and last.digest not in links:
            raise DamageError(
                f"{home.path / LINKS} is missing or damaged; copy it from another member's home"
            )
    return links


def add_link(home: Home, certificate: Certificate) -> None:
    links = read_links(home) | {certificate.state: certificate}
    with files.drafted(home.path / LINKS) as draft:
        writer = RecordWriter(draft, draft.write_bytes(preamble("links")))
        writer.append(encode_entries(links.values()))
        writer.close()
