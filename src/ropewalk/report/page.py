"""The report: one HTML page that loads nothing and runs no script."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from ropewalk.contracts.dossier import Dossier
from ropewalk.contracts.lengths import format_length
from ropewalk.report import tables
from ropewalk.report.figures import Charts


def render_page(dossier: Dossier, release: str, candidates: int) -> str:
    """`candidates` is how many models have been scored on the same split."""
    environment = Environment(
        loader=PackageLoader("ropewalk.report"), autoescape=True, undefined=StrictUndefined
    )
    charts = {title: b64encode(svg.encode()).decode() for title, svg in Charts(dossier).drawn.items()}
    return environment.get_template("page.html").render(
        d=dossier, tables=tables, charts=charts, release=release, candidates=candidates, length=format_length
    )
