"""What a node trains. This is the only part of dflc_node that may import torch."""
