"""Fills the templates of this folder. Every value is escaped, but for the pictures that are drawn here."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from powerbench.report import text
from powerbench.report.figures.workers import drawn_in_forks

if TYPE_CHECKING:
    from powerbench.results.charts import Panel

_PICTURE_PLACEHOLDER = Markup("<!--picture-->")
"""Holds a picture's place. No escaped text can look like it."""
_WIDE_PICTURE_IN = 9.4


@cache
def _environment() -> Environment:
    """Return the Jinja environment, which finds templates here and in the package, and escapes every value."""
    loader = ChoiceLoader([PackageLoader(package, ".") for package in ("powerbench.report.pages", "powerbench")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"SIMULATED": text.SIMULATED}
    return environment


def render(template: str, *, fork: bool = False, **values: object) -> str:
    """Fill a template with values, draw its pictures, and return the HTML. With `fork`, several cores draw."""
    pictures: list[Callable[[], str]] = []

    def picture(panel: "Panel", simulated: bool, wide: bool = False) -> Markup:
        """Queue a panel to be drawn once the template is filled, and return the placeholder for its picture."""
        # Matplotlib takes long to import, and a table needs none of it.
        from powerbench.report.figures.drawing import COLUMN_IN, inline_svg

        width_in = _WIDE_PICTURE_IN if wide else COLUMN_IN
        pictures.append(partial(inline_svg, panel, simulated, width_in, salt=str(len(pictures))))
        return _PICTURE_PLACEHOLDER

    html = _environment().get_template(template).render(picture=picture, **values)
    first, *rest = html.split(_PICTURE_PLACEHOLDER)
    drawn = drawn_in_forks(pictures) if fork else [draw() for draw in pictures]
    return first + "".join(svg + after for svg, after in zip(drawn, rest, strict=True))
