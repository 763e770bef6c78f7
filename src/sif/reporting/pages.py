"""Filling a page's template, so that a suspect's text stays text."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from sif.reporting.text import base_note, harmless

LONGEST_ODDS = 1e12


def render_page(template: str, **values: object) -> str:
    """One of the templates in `templates/`, filled with these values."""
    environment = Environment(
        loader=PackageLoader("sif.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: harmless(value) if type(value) is str else value,
    )
    environment.filters |= {"odds": odds, "percent": "{:.0%}".format}
    return environment.get_template(template).render(values, base_note=base_note)


def odds(chance: float) -> str:
    """A bound as "1 in N", rounded down to two digits so that it is never overstated."""
    one_in = min(1 / chance, LONGEST_ODDS) * (1 + 1e-12)  # 1 / 1e-4 must not fall just short of 10,000
    unit = 10 ** max(0, int(math.log10(one_in)) - 1)
    return f"1 in {int(one_in // unit * unit):,}"
