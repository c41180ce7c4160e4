"""What travels between nodes: messages, blobs, signatures, and the limits on all of them."""
