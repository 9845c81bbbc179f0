"""Help for a mistyped name."""

from collections.abc import Collection
from difflib import get_close_matches

from powerbench.core.formats import listing

_LEAST_SIMILARITY = 0.55
"""A name is near another if difflib rates them at least this alike."""


def suggestion(wrong: str, valid: Collection[str]) -> str:
    """Return a sentence that suggests the valid name nearest to a mistyped one, or lists them if none is near."""
    wrong = wrong[:100].lower()
    completions = [name for name in valid if name.startswith(f"{wrong}-") or name.endswith(f"-{wrong}")]
    near = completions or get_close_matches(wrong, valid, n=1, cutoff=_LEAST_SIMILARITY)
    return f"Did you mean `{near[0]}`?" if near else f"Choose from: {listing(valid, most=20)}."
