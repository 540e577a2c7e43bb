"""Tagging schemes: which tag may follow which, so that tags spell whole spans."""

from typing import NamedTuple

from m3n_torch.core.errors import InputError

Tag = tuple[str, str]
"""A prefix and a span type, such as ``("B", "PER")``."""

OUTSIDE: Tag = ("O", "")


class Scheme(NamedTuple):
    """The rules of a scheme, each as a string of the prefixes that it applies to."""

    prefixes: str
    continuing: str  # must follow an extendable tag of the same type
    extendable: str
    unfinished: str  # must be followed by a continuing tag

    def allows(self, previous: Tag, following: Tag) -> bool:
        """Whether the tags may be neighbours. The ends of a sequence behave like ``OUTSIDE``."""
        if following[0] in self.continuing:
            return previous[0] in self.extendable and previous[1] == following[1]
        return previous[0] not in self.unfinished


SCHEMES = {
    "BIO": Scheme("BIO", continuing="I", extendable="BI", unfinished=""),
    "IOB1": Scheme("BIO", continuing="B", extendable="BI", unfinished=""),
    "BIOES": Scheme("BIOES", continuing="IE", extendable="BI", unfinished="BI"),
    "BILOU": Scheme("BILOU", continuing="IL", extendable="BI", unfinished="BI"),
    "BMES": Scheme("BMESO", continuing="ME", extendable="BM", unfinished="BM"),
}
_OTHER_NAMES = {"IOB2": "BIO", "IOBES": "BIOES", "BIOUL": "BILOU", "BMEOS": "BMES"}


def find_scheme(name: str) -> Scheme:
    key = _OTHER_NAMES.get(name.upper(), name.upper())
    if key not in SCHEMES:
        raise InputError(f"scheme must be one of {', '.join(SCHEMES)}, got {name!r}")
    return SCHEMES[key]


def split_tag(name: str) -> Tag:
    """The prefix and the span type of a tag. The type is empty if there is none.

    >>> split_tag("B-creative-work"), split_tag("O")
    (('B', 'creative-work'), ('O', ''))
    """
    prefix, _, span_type = name.partition("-")
    return prefix, span_type
