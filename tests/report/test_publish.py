"""What ``make publish`` copies into the book."""

from itertools import product

import pytest
import torch

from dlm.engine import weights
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper.studies import STUDIES
from dlm.paper.variants import BETWEEN_CONTINUATIONS, DLM_FROM_ELBO, ELBO, ELBO_FROM_ELBO
from dlm.report.publish import publish
from dlm.support.errors import InputError
from tests.helpers import make_up


def make_up_with_weights(store, variant, base):
    make_up(store, variant, base)
    weights.write(store.path(variant.job(base), "safetensors"), {"mu": torch.ones(1)})


def test_it_takes_the_campaigns_records_and_the_weights_that_later_work_needs(store, tmp_path):
    base, large, book = Run("cifar10"), Run("cifar10", scale="paper", seed=1), tmp_path / "book"
    for run in base, large, Run("cifar10", scale="smoke"), Run():
        make_up_with_weights(store, ELBO, run)
    make_up_with_weights(store, ELBO_FROM_ELBO, base)
    book.mkdir()
    publish(store, book)
    child = ELBO_FROM_ELBO.job(base).key
    expected = {f"{key}.{suffix}" for key in (base.key, child) for suffix in ("json", "safetensors")}
    assert {path.name for path in book.iterdir()} == expected | {f"{large.key}.json"}
    assert publish(Store(tmp_path / "empty", book), book) == []

    later = Store(tmp_path / "later", book)
    for variant in DLM_FROM_ELBO, BETWEEN_CONTINUATIONS:  # the one path that needs ELBO from ELBO
        make_up(later, variant, base)
    publish(later, book)
    assert {path.name for path in book.glob("*.safetensors")} == {f"{base.key}.safetensors"}
    assert Store(tmp_path / "empty", book).find(BETWEEN_CONTINUATIONS.job(base))


def test_of_the_matched_weights_it_takes_cifar10s_seed_0_and_those_that_missing_work_needs(store, tmp_path):
    first = Run("cifar10", scale="matched")
    awaited, finished = first.but(seed=1), first.but(seed=2)
    studies = [study for study in STUDIES.values() if "matched" in study.scales and study.any_data]
    for study, base in product(studies, [first, finished]):
        for variant in study.variants:
            make_up(store, variant, base)
    for base in first, awaited, finished, first.but(dataset="cifar100"):
        make_up_with_weights(store, ELBO, base)
    (book := tmp_path / "book").mkdir()
    publish(store, book)
    assert {path.name for path in book.glob("*.json")} == {path.name for path in store.folder.glob("*.json")}
    assert {path.stem for path in book.glob("*.safetensors")} == {first.key, awaited.key}


@pytest.mark.parametrize("change", [{"test_nll": 2.0}, {"fingerprint": "another copy"}])
def test_it_refuses_to_replace_or_outdate_a_published_record_and_then_writes_nothing(change, tmp_path):
    base, book = Run("cifar10"), tmp_path / "book"
    make_up(Store(book, None), ELBO, base)
    before = {path: path.read_bytes() for path in book.iterdir()}
    later = Store(tmp_path / "later", book)
    make_up(later, ELBO, base if "test_nll" in change else base.but(seed=2), at="2001", **change)
    make_up(later, ELBO, base.but(seed=1), **change)
    with pytest.raises(InputError, match=f"{base.key}.json is published"):
        publish(later, book)
    assert {path: path.read_bytes() for path in book.iterdir()} == before
