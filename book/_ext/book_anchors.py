"""Anchors for the book's claims, figures and equations: claim-9, fig-2b, fig-c3 and eq-5."""

import re
from collections.abc import Sequence

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

FIGURE = r"(?P<number>(?:[A-C]\.)?\d+)(?:\((?P<panels>[a-z](?:(?:, |–| and | to )[a-z])*)\))?"  # 3, C.2(b), 2(b, c)
PANELS = "abcdefgh"
SYNONYMS = {"own_objective": ["own objective", "custom objective", "custom loss", "own loss"]}  # for the search
DEFINITIONS = ("objectives", "theory")  # the pages that introduce the equations which other pages repeat


def figures(name: re.Match[str]) -> list[str]:
    """An anchor for each panel that a match of FIGURE names, or else one for the whole figure."""
    number = name["number"].replace(".", "").lower()
    panels = re.findall(r"\b[a-z]\b", name["panels"] or "")
    return [f"fig-{number}{panel}" for panel in panels or [""]]


def mark(app: Sphinx, page: nodes.document) -> None:
    """Give a page that has just been read its anchors, remember them, and enter them in the search index."""
    terms: dict[str, list[str]] = {}  # for each anchor, what a reader may search for
    heading = page.next_node(nodes.section)
    if part := re.match(r"Observation \d|(Appendix )?[BC]\.\d", heading[0].astext()):
        terms[heading["ids"][0]] = [part[0]]
    if app.env.docname in SYNONYMS:
        terms[heading["ids"][0]] = SYNONYMS[app.env.docname]
    for equation in page.findall(nodes.math_block):
        if "\\tag" in equation.astext():  # Sphinx would put one of several lines in a "split", which takes no tag
            equation[:], equation["nowrap"] = [nodes.Text(rf"\[{equation.astext()}\]")], True
        for number in re.findall(r"\\tag\{(\d+)\}", equation.astext()):
            if f"eq-{number}" not in terms:
                equation["ids"].append(f"eq-{number}")
                terms[f"eq-{number}"] = [f"eq. ({number})", f"equation ({number})", f"equation {number}"]

    for html in list(page.findall(nodes.raw)):
        if not (block := re.match(r'<div class="(claim|figure-caption)"(?: id="(.*?)")?', html.astext())):
            continue
        name = html.next_node(nodes.strong, ascend=True)
        name["names_itself"] = True
        if block[1] == "claim":
            terms[block[2]] = [block[2].replace("-", " ").replace("claim q", "q")]
            continue
        title = name.astext().rstrip(".")
        searched = {f"fig-{nodes.make_id(title)}": [title]}
        if numbered := re.match(f"Figure {FIGURE}", title):
            searched = _spellings(numbered)
        searched = {anchor: names for anchor, names in searched.items() if anchor not in terms}
        _picture_above(html)["ids"] += list(searched)
        terms |= searched

    entries = [("single", term, anchor, "main", None) for anchor in terms for term in terms[anchor]]
    page += addnodes.index(entries=entries)
    app.env.metadata[app.env.docname]["anchors"] = list(terms)


def _spellings(name: re.Match[str]) -> dict[str, list[str]]:
    """For each anchor of a numbered figure, the ways in which a reader may ask for it."""
    number, (first, *_) = name["number"], figures(name)
    found = {}
    for anchor in figures(name):
        panels = [anchor[-1]] if name["panels"] else PANELS[:4]
        ends = [form for panel in panels for form in (f"({panel})", panel)] + [""] * (anchor == first)
        found[anchor] = [f"{word} {number}{end}" for word in ("Figure", "Fig.", "Fig") for end in ends]
    return found


def find(env: BuildEnvironment, here: str, anchors: Sequence[str]) -> tuple[str, str] | None:
    """The page and the first of ``anchors`` that it has: this page, or else the first in the book's order.

    The front page comes last, because it only quotes the chapters.
    """
    front, *chapters = env.collect_relations()
    chapters.sort(key=lambda page: page not in DEFINITIONS)
    places = [(here, anchor) for anchor in anchors]
    places += [(page, anchor) for anchor in anchors for page in [*chapters, front]]
    return next(((page, anchor) for page, anchor in places if anchor in env.metadata[page].get("anchors", [])), None)


def _picture_above(caption: nodes.Element) -> nodes.image:
    output = caption
    while not (pictures := list(output.findall(nodes.image))):
        output = output.previous_sibling() or output.parent
    return pictures[-1]


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", mark)
    app.connect("env-updated", lambda app, env: env.found_docs)  # an anchor may have moved, so write every page anew
