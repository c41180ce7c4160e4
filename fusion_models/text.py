"""Users' text in a CSV file."""


def inert(text: str) -> str:
    """With a leading ' if a spreadsheet would run it as a formula."""
    try:
        float(text)
    except ValueError:
        if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
            return f"'{text}"
    return text
