"""When two spellings of a name or an id are the same one."""

import unicodedata


def tidy(name: str) -> str:
    """Without padding, or the control characters and lone surrogates that terminals and files cannot take."""
    if not name.isprintable():
        name = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in name)
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold(name: str) -> str:
    """What is left of a name when padding, case and Unicode normal form don't count."""
    return tidy(name.casefold())


def id_text(value: object) -> str:
    """One spelling for 7, 7.0 and "7", and for accents, which macOS parts from their letters."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", str(value).strip())
