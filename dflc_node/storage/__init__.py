"""A node's durable data: the journal, the ledger, and the blobs that they name."""
