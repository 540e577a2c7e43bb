"""Label names and their tagging scheme, and the check of gold tags against both."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Self

import numpy as np

from m3n_torch.core import Constraints
from m3n_torch.core.errors import InputError
from m3n_torch.core.schemes import OUTSIDE, SCHEMES, Scheme, find_scheme, split_tag
from m3n_torch.data.example import Example
from m3n_torch.data.ragged import Ragged, distinct, lengths_of

log = logging.getLogger(__name__)

MAX_LABELS = 5_000
"""Most distinct training tags. A transition matrix of that size takes 100 MB."""

UNSEEN = "(unseen)"
"""Stands for any label, or any span type, that training did not have."""

_REPORTED = 5


class Labels:
    """The labels that a model can predict.

    Attributes:
        names: The name of each label id.
        scheme: The name of the tagging scheme, or None if the tags do not mark spans.
        gold_names: `names`, then a stand-in for every tag that only evaluation data can have.
    """

    def __init__(self, names: list[str], scheme: str | None) -> None:
        self.names = names
        self.scheme = scheme
        stand_ins = [UNSEEN]
        if scheme is not None:
            types = {UNSEEN, *(split_tag(name)[1] for name in names if name != "O")}
            prefixes = find_scheme(scheme).prefixes.replace("O", "")
            stand_ins = ["O", *(_join(at, kind) for kind in sorted(types) for at in prefixes)]
        self.gold_names = list(dict.fromkeys([*names, *stand_ins]))

    @classmethod
    def learn(cls, examples: Sequence[Example], scheme: str | None, enforce: bool = True) -> Self:
        """Collect the tags of `examples`. The scheme "auto" becomes the one that they fit best."""
        tags = _Tags(examples)
        if len(tags.names) > MAX_LABELS:
            raise InputError(
                f"{examples[0].origin} has {len(tags.names):,} different tags, such as "
                f"{tags.names[:5]}; the limit is {MAX_LABELS:,}. Are the tags in another column?"
            )
        if scheme == "auto":
            scheme = tags.best_scheme() if mark_spans(tags.names) else None
            log.info("%d labels, tagging scheme: %s", len(tags.names), scheme or "none")
        tags.check(scheme, enforce)
        return cls(sorted(tags.names, key=_label_order), scheme)

    def constraints(self) -> Constraints | None:
        return None if self.scheme is None else Constraints.from_labels(self.names, self.scheme)

    def encode(self, examples: Sequence[Example], enforce: bool = True) -> Ragged:
        """Indices into `gold_names`. Unseen tags are reported.

        So are tags out of the scheme's order, which are refused if `enforce`.
        """
        tags = _Tags(examples)
        if report := tags.check(self.scheme, enforce):
            log.warning(report)
        index = {name: at for at, name in enumerate(self.gold_names)}
        ids = np.array([index.get(name, index[self._stand_in(name)]) for name in tags.names])

        unseen = np.flatnonzero(ids >= len(self.names))
        if len(unseen):
            places = (np.flatnonzero(tags.ids.values == tag) for tag in unseen[:_REPORTED])
            details = (
                f"{tags.locate(offsets[0])}: {tags.names[tag]!r} ({len(offsets)} in all)"
                for tag, offsets in zip(unseen, places, strict=False)
            )
            log.warning(_report("label(s) unseen in training count as wrong", details, len(unseen)))
        return Ragged(ids[tags.ids.values], tags.ids.lengths)

    def _stand_in(self, name: str) -> str:
        if self.scheme is None:
            return UNSEEN
        prefix = split_tag(name)[0]
        return "O" if prefix == "O" else _join(prefix, UNSEEN)


class _Tags:
    """The tags of some examples, as indices into their own distinct names."""

    def __init__(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if example.tags is None or len(example.tags) != len(example):
                raise InputError(f"{example.locate()}: the sequence needs a tag at each position")
        self.examples = examples
        self.names, ids = distinct(chain.from_iterable(example.tags or () for example in examples))
        self.ids = Ragged(ids, lengths_of(examples))
        for at, name in enumerate(self.names):
            if not name.strip():
                raise InputError(f"{self.locate(int((ids == at).argmax()))}: the tag is empty")

    def locate(self, offset: int) -> str:
        index, position = self.ids.locate(offset)
        return self.examples[index].locate(position)

    def best_scheme(self) -> str:
        return min(SCHEMES, key=lambda name: len(self._faults(SCHEMES[name])[0]))

    def check(self, scheme: str | None, enforce: bool) -> str:
        """Refuse tags that break the scheme, or return the report of those that are let pass."""
        if scheme is None:
            return ""
        rules = find_scheme(str(scheme))
        offsets, reasons = self._faults(rules)
        if not len(offsets):
            return ""
        shown = zip(offsets[:_REPORTED], reasons, strict=False)
        details = (f"{self.locate(offset)}: {reason}" for offset, reason in shown)
        report = _report(f"tag(s) break the {scheme} scheme", details, len(offsets))
        foreign = [name for name in self.names if split_tag(name)[0] not in set(rules.prefixes)]
        if not (enforce or foreign):
            return report
        advice = (
            f"Tags that it lacks: {foreign[:_REPORTED]}"
            if foreign
            else ("data.constrain=false accepts them as they are")
        )
        raise InputError(
            f"{report}\nMend them, or set data.scheme to one of {', '.join(SCHEMES)}, or to null "
            f"if the tags do not mark spans. {advice}."
        )

    def _faults(self, scheme: Scheme) -> tuple[np.ndarray, Iterable[str]]:
        """The offset of every tag that breaks the scheme, and the reasons, made on demand."""
        ids, boundary = self.ids.values, len(self.names)
        tags = [*map(split_tag, self.names), OUTSIDE]
        previous = np.roll(ids, 1)
        previous[self.ids.starts] = boundary
        last = np.zeros(len(ids), bool)
        last[self.ids.starts - 1] = True

        pairs, inverse = np.unique(previous * len(tags) + ids, return_inverse=True)
        neighbours = (divmod(pair, len(tags)) for pair in pairs.tolist())
        misplaced = np.array([not scheme.allows(tags[a], tags[b]) for a, b in neighbours])[inverse]
        foreign = np.array([prefix not in set(scheme.prefixes) for prefix, _ in tags])[ids]
        unfinished = np.array([not scheme.allows(tag, OUTSIDE) for tag in tags])[ids] & last

        def reason(offset: int) -> str:
            name = self.names[ids[offset]]
            if foreign[offset]:
                return f"{name!r} is not a tag of this scheme"
            if not misplaced[offset]:
                return f"{name!r} cannot end a sequence"
            if previous[offset] == boundary:
                return f"{name!r} cannot start a sequence"
            return f"{name!r} cannot follow {self.names[previous[offset]]!r}"

        offsets = np.flatnonzero(foreign | misplaced | unfinished)
        return offsets, map(reason, offsets.tolist())


def mark_spans(names: Iterable[str]) -> bool:
    """Whether tags look like a scheme's. A few odd ones among them are faults to report."""
    inside = set(names) - {"O"}
    prefixed = sum(bool(re.match(r"[BIELMSU]-.", name)) for name in inside)
    bare = inside in map(set, ("BI", "BIE", "BIES", "BIL", "BILU", "BME", "BMES"))
    return bare or 0 < prefixed >= len(inside) / 2


def _join(prefix: str, span_type: str) -> str:
    return f"{prefix}-{span_type}" if span_type else prefix


def _label_order(name: str) -> tuple:
    """O first, numbers by value, and the tags of a span type side by side."""
    return name != "O", len(name) if name.isdecimal() else 0, split_tag(name)[::-1]


def _report(what: str, details: Iterable[str], count: int) -> str:
    more = [f"and {count - _REPORTED:,} more"] if count > _REPORTED else []
    return "\n  ".join([f"{count:,} {what}:", *details, *more])
