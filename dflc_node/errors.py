"""The errors that end a command with one line: the cause, then the fix."""


class DflcError(Exception):
    """A command cannot go on."""

    exit_status = 1


class UsageError(DflcError):
    """The user asked for something that cannot be."""

    exit_status = 2


class DamageError(DflcError):
    """Stored bytes are not those that were written."""


class MissingError(DamageError):
    """A stored file is gone. Beside a running node, that may only mean that it was pruned."""


class DiskError(DflcError):
    """The home cannot be written to."""


def check_format(what: object, found: object, known: int) -> None:
    """Refuse a stored format that this release cannot read. It reads all up to `known`."""
    if found not in range(1, known + 1):
        raise DflcError(
            f"{what} has format version {found!r}, and this dflc reads up to version {known}; "
            "use the release that wrote it, or a later one"
        )
