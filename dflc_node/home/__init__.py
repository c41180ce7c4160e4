"""One node's folder, with no process running: its settings, keys, records and exports."""
