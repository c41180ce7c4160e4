"""Making a cluster: by one operator, or by a key ceremony between organisations."""
