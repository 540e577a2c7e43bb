"""Tells an export from a compilation."""

import torch


def is_exporting() -> bool:
    """Torch 2.11's ``is_exporting()`` is also True under ``torch.compile``; this flag is not."""
    return torch.compiler._is_exporting_flag
