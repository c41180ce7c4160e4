"""What a cluster agrees on: the genesis, each round's state, and the certificates for them."""
