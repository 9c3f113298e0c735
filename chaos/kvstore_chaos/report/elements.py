"""Builds HTML and SVG elements. ElementTree escapes their text and attributes."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str | None, **attributes: str | float) -> Element:
    """`tag("p.note", "text", aria_label="x")`: classes follow dots, and `_` becomes `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(headings: list[str], rows: Iterable[list[Element | str]]) -> Element:
    """Leaves out the columns that are empty in every row."""
    body = list(rows)
    shown = [column for column in range(len(headings)) if any(row[column] != "" for row in body)]
    head = tag("tr", *(tag("th", headings[column]) for column in shown))
    lines = (tag("tr", *(tag("td", row[column]) for column in shown)) for row in body)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", *lines)))


def legend(**entries: str) -> Element:
    """Each keyword is a colour class of the style sheet."""
    return tag("p.legend", *(tag("span", tag(f"i.{c}"), label) for c, label in entries.items()))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
