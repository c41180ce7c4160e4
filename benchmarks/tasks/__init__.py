"""Tasks that played no part in choosing the default rule's constants."""
