"""The book's studies and claims, with a file for each topic. Each claim's test was committed before its runs."""

from dlm.paper.seeds import counted_seeds
from dlm.paper.settings import ALEXNETS, CIFARS, SETTINGS, TABLES, bases
from dlm.paper.studies import annealing, applications, ensembles, exact, observations, remedies, suspects, why
from dlm.paper.study import Study

__all__ = ["ALEXNETS", "CIFARS", "SETTINGS", "TABLES", "bases", "counted_seeds"]  # for the chapters

_TOPICS = (observations, remedies, suspects, why, applications, annealing, ensembles, exact)
STUDIES: dict[str, Study] = {study.name: study for topic in _TOPICS for study in topic.STUDIES}
_ALL = sorted((claim for topic in _TOPICS for claim in topic.CLAIMS), key=lambda claim: claim.number)
CLAIMS = {claim.id: claim for claim in _ALL if isinstance(claim.id, int)}  # the paper's
QUESTIONS = {claim.id: claim for claim in _ALL if claim.id not in CLAIMS}  # our own


def of_chapter(name: str) -> Study:
    """A new chapter has no planned runs."""
    return STUDIES.get(name) or Study(name, [])
