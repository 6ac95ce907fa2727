"""A document as one HTML page that loads nothing from anywhere else."""

import base64
import functools
from typing import Any

import jinja2
from markupsafe import Markup, escape

from stable_world.pages.blocks import Document, printable
from stable_world.pages.text import to_text


def to_html(document: Document) -> str:
    return str(render(__package__, "page.html", document=document, framed=False))


def to_notebook(document: Document) -> str:
    """What a ``_repr_html_`` returns. A frame keeps the page's style and the notebook's apart."""
    page = escape(str(render(__package__, "page.html", document=document, framed=True)))
    text = escape(to_text(document))
    return str(render(__package__, "frame.html", title=document.title, page=page, text=text))


def render(package: str, template: str, **values: Any) -> Markup:
    """Fill ``templates/<template>`` of a package. Values are escaped, unless they are Markup."""
    return Markup(_environment(package).get_template(template).render(values))


def data_uri(content: bytes, mime: str) -> Markup:
    """An address that holds the content itself. Templates have it as a filter."""
    return Markup("data:{};base64,").format(mime) + Markup(base64.b64encode(content).decode())


@functools.cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    return environment
