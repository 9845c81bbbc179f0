import pytest

from powerbench.core.flags import Flag
from powerbench.core.formats import printable, quantity, wide_change
from tests.support import ROOT


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((None, "J"), "-"),
        ((0.0185, "J"), "18.5 mJ"),
        ((999.7, "J"), "1.00 kJ"),
        ((-0.25, "J"), "-250 mJ"),
        ((2.64e-5, "s"), "26.4 µs"),
        ((86400.0, "s"), "86400 s"),
        ((453.26, "W", 12.3), "453 ± 12 W"),
        ((699.94, "W", 0.87), "699.9 ± 0.9 W"),
    ],
)
def test_quantities(arguments, text):
    assert quantity(*arguments) == text


def test_terminal_controls_become_text():
    assert printable("a\x1b[2J\n\udcffµ") == "a\\x1b[2J\\n\\udcffµ"


@pytest.mark.parametrize("flag", Flag)
def test_every_flag_has_advice_and_is_documented(flag):
    assert flag.advice.endswith(".")
    assert f"`{flag}`" in (ROOT / "docs" / "flags.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("share", "interval", "sign", "text"),
    [
        (0.05, (0.0, 0.1), "+", None),
        (0.07, (-0.14, 0.34), "+", "+7% (-14 to +34)"),
        (-0.3, (-0.5, -0.02), "", "30% (2 to 50)"),
        (0.93, (-0.99, 283.0), "+", "+93% (-99 or more)"),
        (-0.5, (-0.99, 283.0), "", "50% (99 or less)"),
    ],
)
def test_a_wide_interval_shows_its_ends(share, interval, sign, text):
    assert wide_change(share, interval, sign) == text
