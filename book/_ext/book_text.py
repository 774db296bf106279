"""Running text: a mention such as "claim 9", "Figure 2(a)" or "eq. (5)" becomes a link, and a number stays whole."""

import re
from collections.abc import Iterator
from itertools import groupby

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode

import book_anchors

FIGURE = re.sub(r"\?P<\w+>", "?:", book_anchors.FIGURE)
NUMBER = r"[+−]?\d+(?:[.,]\d+)*%?"
WHOLE = re.compile(rf"({NUMBER} (?:±|to|of) {NUMBER}|{NUMBER} \[{NUMBER}, {NUMBER}\]|\b[A-Z]+-\d+)")
AS_WRITTEN = (nodes.reference, nodes.title, nodes.literal, nodes.math, nodes.FixedTextElement)


def several(item: str) -> str:
    return rf"{item}(?:,\s{item})*(?:,?\s(?:and|or|to)\s{item})*"


CLAIM, EQUATION = r"\d+\b(?!\.\d)", r"\(\d+\)"
MENTIONS = {
    "claim": rf"\b[Cc]laim\s{CLAIM}|\b[Cc]laims\s{several(CLAIM)}|\bQ\d+\b",
    "figure": rf"\bFigure\s{FIGURE}|\bFigures\s{several(FIGURE)}",
    "equation": rf"\b[Ee]q(?:s?\.|uations?)\s{several(EQUATION)}",
}
MENTION = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in MENTIONS.items()))
ITEMS = {"claim": re.compile(r"Q?\d+"), "figure": re.compile(book_anchors.FIGURE), "equation": re.compile(EQUATION)}


def mentions(text: str, scale: str = "") -> Iterator[tuple[int, int, list[str]]]:
    """Where each mention starts and ends, and the anchors that would do for it, best first.

    A claim has a card for each scale, so the ``scale`` that the paragraph speaks of comes first.
    """
    for mention in MENTION.finditer(text):
        kind = str(mention.lastgroup)
        for count, item in enumerate(ITEMS[kind].finditer(text, *mention.span())):
            if kind == "claim":
                anchors = [f"claim-{item[0].lower()}", f"claim-{item[0].lower()}-cifar100"]
                if re.match(r"\son\sCIFAR-100", text[mention.end() :]):
                    anchors = anchors[1:]
                anchors = [f"{anchors[0]}-{scale}", *anchors] if scale else anchors
            elif kind == "equation":
                anchors = [f"eq-{item[0].strip('()')}"]
            elif item["panels"]:
                anchors = book_anchors.figures(item)
                anchors.append(anchors[0][:-1])
            else:
                anchors = [book_anchors.figures(item)[0] + panel for panel in ["", *book_anchors.PANELS]]
            yield item.start() if count else mention.start(), item.end(), anchors


def with_links(app: Sphinx, here: str, text: str, scale: str) -> Iterator[nodes.Node]:
    done = 0
    for start, end, anchors in mentions(text, scale):
        if place := book_anchors.find(app.env, here, anchors):
            yield from with_whole_numbers(text[done:start])
            link = make_refnode(app.builder, here, *place, nodes.Text(text[start:end]))
            link["classes"].append("mention")
            yield link
            done = end
    yield from with_whole_numbers(text[done:])


def with_whole_numbers(text: str) -> Iterator[nodes.Node]:
    """With true minus signs, and with intervals and names such as CIFAR-10 marked so as not to break."""
    for count, piece in enumerate(WHOLE.split(re.sub(r"(?<![^\s(\[])-(?=\d)", "−", text))):
        yield nodes.inline(text=piece, classes=["whole"]) if count % 2 else nodes.Text(piece)


def rewrite(app: Sphinx, element: nodes.Element, here: str, scale: str = "") -> None:
    if isinstance(element, AS_WRITTEN) or element.get("names_itself"):
        return
    if isinstance(element, nodes.paragraph):
        named = set(re.findall(r"\b(small|matched|paper)[ -]scale\b", element.astext()))
        scale = named.pop() if len(named) == 1 else ""
    children: list[nodes.Node] = []
    in_link = False  # between a link's tags, where it is written in HTML
    for is_text, group in groupby(element.children, lambda child: isinstance(child, nodes.Text)):
        if is_text and not in_link:
            children += with_links(app, here, "".join(group), scale)  # a line break of the source splits a text
            continue
        for child in group:
            if isinstance(child, nodes.raw) and re.match(r"</?a\b", child.astext()):
                in_link = child.astext() != "</a>"
            elif not in_link:
                rewrite(app, child, here, scale)
            children.append(child)
    element[:] = children


def setup(app: Sphinx) -> None:
    app.setup_extension("book_anchors")
    app.connect("doctree-resolved", rewrite)
