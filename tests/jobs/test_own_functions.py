# ruff: noqa: E501
"""A user's objective or regularizer: its key follows its code and values, and it trains as ours do."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import dlm
from dlm import objectives, regularizers
from dlm.jobs.launch import scheduler
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.support.errors import InputError
from tests.helpers import result

SMOKE = Run(scale="smoke")
DEFINITIONS = {  # each is edited by turning 0.5 into 0.25
    "a constant": "def loss(x):\n    return -0.5 * x.mean()",
    "a default": "def loss(x, w=0.5):\n    return -w * x.mean()",
    "a keyword's default": "def loss(x, *, w=0.5):\n    return -w * x.mean()",
    "a global": "W = 0.5\nloss = lambda x: -W * x.mean()",
    "a global in a comprehension": "W = {'w': [0.5]}\nloss = lambda x: -sum(W['w'][0] * row.mean() for row in x)",
    "a closure": "def build(w):\n    return lambda x: -w * x.mean()\nloss = build(0.5)",
    "a helper": "def helper(x):\n    return 0.5 * x if x.ndim else helper(x[None])\nloss = lambda x: -helper(x).mean()",
    "a partial": "from functools import partial\nimport dlm\nloss = partial(dlm.objectives.power_loss, t=0.5)",
    "a long tensor": "import torch\nW = torch.ones(5000)\nW[2500] = 0.5\nloss = lambda x: -W.mean() * x.mean()",
    "an object": "class L:\n    def __call__(s, x):\n        return -s.w * x.mean()\nloss = L()\nloss.w = 0.5",
    "a method": "import torch\nclass L(torch.nn.Module):\n    forward = lambda s, x: -0.5 * x.mean()\nloss = L()",
    "a wrapper": "import dlm, functools\n@functools.wraps(dlm.objectives.dlm_loss)\ndef loss(x):\n    return -0.5 * x.mean()",
    "an attribute": "def loss(x):\n    return -loss.w * x.mean()\nloss.w = 0.5",
    "a dataclass": "import dataclasses\n@dataclasses.dataclass\nclass L:\n    w: float\n    __call__ = lambda s, x: -s.w * x.mean()\nloss = L(0.5)",
    "an optional import": "def loss(x):\n    try:\n        import absent\n    except ImportError:\n        return -0.5 * x.mean()",
    "a decorator": "import torch\n@torch.enable_grad()\ndef loss(x):\n    return -0.5 * x.mean()",
}


def in_a_cell(source):
    exec(source, names := {"__name__": "__main__"})
    return names["loss"]


@pytest.mark.parametrize("way", DEFINITIONS)
def test_an_edit_changes_the_key_and_a_comment_does_not(way):
    source = DEFINITIONS[way]
    sources = source, f"# a note\n\n{source}", source.replace("0.5", "0.25")
    first, same, edited = (SMOKE.but(objective=in_a_cell(text)).key for text in sources)
    assert first == same != edited


def test_every_kind_of_function_reaches_a_worker(store):
    runs = [SMOKE.but(objective=in_a_cell(source)) for source in DEFINITIONS.values()]
    assert scheduler.ensure(runs, store) == [] and len(store.everything()) == len(runs)


def test_functions_equal_to_ours_give_our_numbers(store):
    Path("mine.py").write_text("from dlm.objectives import dlm_loss as loss")
    equal = [lambda log_lik: objectives.dlm_loss(log_lik), "mine:loss", partial(objectives.power_loss, t=1), "dlm"]
    wide = partial(regularizers.kl, prior_variance=0.2)
    runs = [SMOKE.but(objective=each) for each in equal]
    priors = [SMOKE.but(regularizer=wide), SMOKE.but(prior_variance=0.2), SMOKE]
    scheduler.ensure([*runs, *priors], store)
    assert len({run.key for run in runs}) == 4 and len({store.find(run).weights for run in runs}) == 1
    own, ours, usual = (store.find(run).weights for run in priors)
    assert own == ours != usual


def test_a_script_without_a_main_guard_runs_once_and_its_key_holds_in_the_next_process():
    Path("script.py").write_text(
        "from dlm.jobs.launch import scheduler\nfrom dlm.jobs.run import Run\nfrom dlm.jobs.store import Store\n"
        "print('once')\nNAMES = {'a', 'b', 'c'}\nimport torch\nclass C:\n    w = torch.ones(1)\n"
        "scheduler.ensure([Run(scale='smoke', objective=lambda x: -x.mean() * len(NAMES) * C.w[0])], Store())"
    )
    for _ in range(2):
        done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
        assert done.returncode == 0 and (done.stdout + done.stderr).count("once") == 1
    assert len(list(Path("runs").glob("*.json"))) == 1


def test_a_function_whose_file_changed_since_its_import_is_refused(store, monkeypatch):
    Path("stale.py").write_text("def loss(x):\n    return -x.mean()")
    monkeypatch.syspath_prepend(Path.cwd())
    run = SMOKE.but(objective=__import__("stale").loss)
    Path("stale.py").write_text("def loss(x):\n    return -2 * x.mean()")
    with pytest.raises(InputError, match="differs from its file"):
        scheduler.ensure([run], store)


def test_a_value_set_on_a_users_module_is_not_lost_in_silence(store, monkeypatch):
    Path("settings.py").write_text("WEIGHT = 1")
    monkeypatch.syspath_prepend(Path.cwd())
    loss = in_a_cell("import settings\nloss = lambda x: -settings.WEIGHT * x.mean()")
    assert scheduler.ensure([SMOKE.but(objective=loss)], store) == []
    sys.modules["settings"].WEIGHT = 2
    with pytest.raises(InputError, match="differs from its file"):
        scheduler.ensure([SMOKE.but(objective=loss)], store)


def test_code_that_a_key_cannot_follow_is_refused_with_the_way_out(store):
    Path("lib").mkdir()
    Path("lib/hidden.py").write_text("def loss(x):\n    return -x.mean()")
    Path("mine.py").write_text("import sys\nsys.path.append('lib')\nfrom hidden import loss")
    with pytest.raises(InputError, match="hidden.py.*PYTHONPATH"):
        scheduler.ensure([SMOKE.but(objective="mine:loss")], store)


def test_a_function_of_the_wrong_form_is_named(store):
    with pytest.raises(InputError, match=r"shaped \(samples, batch\) to one number"):
        scheduler.ensure([SMOKE.but(objective=torch.neg)], store)


UNSEEN = {  # a function, and the file whose edit no digest of that function can see
    "a file that it opens": ("def loss(x):\n    return -float(open('pkg/sub.py').read()[4:]) * x.mean()", "pkg/sub.py"),
    "an import as it runs": ("def loss(x):\n    from pkg import sub\n    return -sub.W * x.mean()", "pkg/sub.py"),
    "late in a schedule": (
        "def loss(x, progress):\n    import w\n    return -x.mean() * w.W ** (progress > 0.7)",
        "w.py",
    ),
}


@pytest.mark.parametrize("way", UNSEEN)
@pytest.mark.parametrize("as_a_name", [False, True])
def test_an_edit_that_only_shows_in_what_the_code_does_trains_again(way, as_a_name, store):
    (source, edited), weights = UNSEEN[way], []
    Path("pkg").mkdir()  # with no __init__.py
    Path("mine.py").write_text(source)
    for text in "W = 0.5", "W = 0.5", "W = 0.25":
        Path(edited).write_text(text)
        run = SMOKE.but(objective="mine:loss" if as_a_name else in_a_cell(source))
        scheduler.ensure([run], store)
        weights.append((store.find(run).weights, store.find(run).made.at))
    assert weights[0] == weights[1] and weights[1][0] != weights[2][0]


def test_a_network_that_reads_a_changed_file_neither_resumes_nor_is_reused(store):
    Path("net.py").write_text(
        "import torch\nbuild = lambda n: torch.nn.Sequential(torch.nn.Linear(64, n), torch.nn.LeakyReLU(float(open('slope').read())))"
    )
    run, found = SMOKE.but(network="net:build"), []
    Path("slope").write_text("0.9")
    work(run, store, Machine("cpu"), deadline=0)
    for slope in "0.5", "0.1":
        Path("slope").write_text(slope)
        scheduler.ensure([run], store)
        work(run, fresh := Store(Path(slope), None), Machine("cpu"))
        found.append(store.find(run).weights == fresh.find(run).weights)
    assert found == [True, True]


def test_curves_and_the_export_tell_the_versions_of_a_function_apart(store, dlm_command):
    for weight in 1, 2, 3:
        Path("edited.py").write_text(f"def loss(x):\n    return -{weight} * x.mean() {'+ 0' * weight}")
        scheduler.ensure([run := SMOKE.but(objective="edited:loss")], store)
    last = dlm.paper.curves("digits", scale="smoke").query("epoch == 2").set_index("variant")["test_nll"]
    assert len(last) == 3 and last["edited:loss"] == store.find(run).curves["test_nll"][-1]
    assert all(f'"{label}"' in dlm_command("export --scale smoke")[1] for label in last.index)


@pytest.mark.parametrize(
    "source",
    [
        "calls = 0\ndef loss(x):\n    global calls\n    calls += 1\n    return -x.mean() * (2 if calls > 500 else 1)",
        "def loss(x):\n    loss.calls += 1\n    return -x.mean() * (2 if loss.calls > 500 else 1)\nloss.calls = 0",
    ],
)
@pytest.mark.parametrize("as_a_name", [False, True])
def test_an_objective_that_counts_its_calls_is_refused(source, as_a_name, store):
    Path("counting.py").write_text(source)
    with pytest.raises(InputError, match="changes its own state.*progress"):
        scheduler.ensure([SMOKE.but(objective="counting:loss" if as_a_name else in_a_cell(source))], store)


def test_an_objective_with_a_schedule_and_a_diversity_term_resumes_exactly(store):
    def loss(log_lik, outputs, targets, progress):
        own_class = outputs.gather(-1, targets.expand(len(outputs), -1)[..., None])
        return objectives.dlm_loss(log_lik) - progress * own_class.std(0).mean()

    run, whole = SMOKE.but(objective=loss, epochs=3), Store(Path("whole"), None)
    work(run, whole, Machine("cpu"))
    for _ in range(3):
        work(run, store, Machine("cpu"), deadline=0)
    assert result(store.find(run)) == result(whole.find(run))


def test_the_recorded_kl_is_from_the_runs_own_prior(store):
    work(run := SMOKE.but(prior_variance=1), store, Machine("cpu"))
    q, data = dlm.paper.posterior("ELBO, prior_variance = 1.0", "digits", scale="smoke")
    exact = torch.distributions.kl_divergence(
        torch.distributions.Normal(q.mu, q.sigma), torch.distributions.Normal(0, 1)
    )
    assert store.find(run).curves["kl"][-1] == pytest.approx(exact.sum().item() / len(data.train[1]), rel=1e-5)


def test_a_run_with_a_bayesian_last_layer_shares_the_usual_start(store):
    last = SMOKE.but(bayesian="5")
    whole, part = (PreparedRun(run).posterior(run) for run in (SMOKE, last))
    assert torch.equal(torch.cat([part.plain, part.mu]), whole.mu) and torch.equal(part.rho, whole.rho[-len(part.mu) :])
    work(last, store, Machine("cpu"))
    assert store.find(last).parameters == len(whole.mu) and last.key == SMOKE.but(bayesian=[5]).key
    with pytest.raises(InputError, match="names no trainable weight"):
        work(SMOKE.but(bayesian="fc"), store, Machine("cpu"))
