"""Figures from "Deep Learning for Resilient Adversarial Decision Fusion in Byzantine Networks"."""

from dflc_node.display.tables import Row

GLOBAL_SET: Row = {
    "published_accuracy": 0.9997,
    "published_ber": 0.0002,
    "published_train_seconds": 431.5482,
    "published_inference_seconds": 0.1115,
}

# By window, and then in the order of the tables' rows. Those of the network are its DL-BER.
TABLES = {
    4: {
        "Maj": (0.073, 0.239, 0.362, 0.017, 0.125, 0.279, 0.154, 0.0041),
        "HardIS": (0.048, 0.211, 0.344, 0.002, 0.044, 0.186, 0.086, 5e-4),
        "SoftIS": (0.041, 0.201, 0.338, 6.2e-4, 0.016, 0.125, 0.052, 2.15e-4),
        "OPT": (0.035, 0.192, 0.331, 3.8e-4, 0.004, 0.055, 0.021, 1.9e-4),
        "network": (0, 0, 0, 0, 0, 0, 0.001, 0.0003),
    },
    10: {
        "Maj": (0.073, 0.239, 0.363, 0.016, 0.126, 0.279, 0.154, 0.0039),
        "HardIS": (0.0364, 0.193, 0.334, 1.53e-4, 0.0028, 0.0703, 0.027, 9.8e-5),
        "SoftIS": (0.0346, 0.19, 0.333, 1.41e-4, 9.68e-4, 0.0372, 0.0141, 7.4e-5),
        "OPT": (0.033, 0.187, 0.331, 1.22e-4, 4.13e-4, 1.58e-3, 6.8e-4, 5e-5),
        "network": (0, 0, 0, 0, 0, 0, 0.0003, 0.0015),
    },
}
