"""ChaCha20 for a processor without AES instructions, such as a Raspberry Pi 4's.

Python cannot order the cipher suites of TLS 1.3. OpenSSL's configuration file can, but it is read
once, when ssl or hashlib is first imported. So this module imports neither.
"""

import os
from contextlib import suppress
from pathlib import Path

PRIORITIZE_CHACHA = 0x00200000  # OpenSSL's option for servers to follow a client that prefers it
CPU = Path("/proc/cpuinfo")


def prefer_chacha_without_aes() -> None:
    with suppress(OSError), CPU.open() as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "aes")
        if "aes" not in features.split():
            os.environ.setdefault("OPENSSL_CONF", str(Path(__file__).with_name("chacha.cnf")))
