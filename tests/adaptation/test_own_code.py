"""Transport chosen by a key, and code from the user's config file."""

import json
import logging
import sys

import jax
import numpy as np
import pytest

import tomo_jax
import views
from building import tiny_config
from scans import draw_scan, run_main
from tomo_jax.adaptation.rehearsal import rehearse
from tomo_jax.adaptation.term import MEMORY
from tomo_jax.config import own_code
from tomo_jax.config.adaptation_keys import PROBLEMS
from tomo_jax.config.presets import PARTS, method_of
from tomo_jax.config.settings import read_settings
from tomo_jax.errors import UserError
from tomo_jax.experiments.studies import plan_comparison
from tomo_jax.training.convergence import convergence_notes
from tomo_jax.training.monitor import Monitor
from tomo_jax.training.terms import build_terms, needs_rehearsal, sees_target
from views import STEP_AND_KEY

# The config's sampler reads three levels.
SOURCE, TARGET = (
    view._replace(pyramid=view.pyramid | {32: view.pyramid[16][:, ::2, ::2]})
    for view in (views.SOURCE, views.TARGET)
)

CONFIG = '''
import flax.linen as nn
import jax.numpy as jnp
from tomo_jax import ot
from tomo_jax.adaptation.term import MEMORY, TermResult
from tomo_jax.config import new_config

RHO = 0.5
UNUSED = 1

def soft():
    return ot.Unbalanced(RHO)

def through_the_plan(source, target, transport):
    """A docstring."""
    solved = transport(source, target, problem=soft())  # A comment.
    return solved._replace(objective=solved.cost)

def manhattan(x, y):
    return jnp.abs(x[:, None] - y[None]).sum(-1)

class Gap(nn.Module):
    sampler: object

    @nn.compact
    def __call__(self, source, target, step, key):
        project, calls = nn.Dense(4), self.variable(MEMORY, "calls", jnp.zeros, ())
        calls.value += not self.is_initializing()
        means = [project(self.sampler(view).features).mean((1, 2, 3)) for view in (source, target)]
        return TermResult({"gap": jnp.square(means[0] - means[1]).mean()}, {"calls": calls.value})

def get_config():
    config = new_config()
    config.tkt.problem = through_the_plan
    config.mkt.cost = "manhattan"
    config.adapt.terms = [Gap]
    return config
'''


@pytest.fixture
def write(tmp_path):
    def write(old="", new="", name="mine.py"):
        assert old in CONFIG
        (tmp_path / name).write_text(CONFIG.replace(old, new))
        return str(tmp_path / name)

    return write


def terms_of(file, changes=None):
    return build_terms(tiny_config(file, changes or {}), (1, 1, 2))


def loss_and_slopes(term):
    def loss(pyramid):
        inputs = SOURCE, TARGET._replace(pyramid=pyramid), *STEP_AND_KEY
        result, _ = term.apply(term.init(STEP_AND_KEY[1], *inputs), *inputs, mutable=MEMORY)
        return result.losses["transport"], result.diagnostics

    return jax.jit(jax.value_and_grad(loss, has_aux=True))(TARGET.pyramid)


QUICK = {("mkt", "fused_gromov_wasserstein"), ("gm", "sliced")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        pytest.param(
            name, problem, marks=[] if (name, problem) in QUICK else pytest.mark.exhaustive
        )
        for name in ("tkt", "mkt", "gm")
        for problem in PROBLEMS
    ],
)
def test_a_key_gives_a_term_any_problem(name, problem):
    terms = terms_of("custom", method_of(*PARTS) | {f"{name}.problem": problem})
    chosen = {n: type(terms[n].matcher.problem).__name__.lower() for n in ("tkt", "mkt", "gm")}
    assert chosen == dict.fromkeys(chosen, "entropic") | {name: problem.replace("_", "")}
    (loss, report), slopes = loss_and_slopes(terms[name])
    assert loss > 0 and 1e-7 < np.abs(slopes[8]).max() < np.inf
    assert report["plan_entropy"] > 0 and report["marginal_error"] < 0.01


def test_the_keys_reach_the_solver(write):
    changes = {"gm.enabled": True, "gm.class_cost": 2, "gm.cost": "cosine", "adapt.rho": 3}
    terms = terms_of(write(), changes | {"gm.problem": "unbalanced", "adapt.gradient": "unroll"})
    tkt, mkt, gm = (terms[name].matcher for name in ("tkt", "mkt", "gm"))
    assert (gm.class_cost, gm.cost, gm.problem.rho, gm.gradient) == (2, "cosine", 3, "unroll")
    assert (tkt.problem.__name__, mkt.cost.__name__) == ("through_the_plan", "manhattan")
    assert terms["Gap"].sampler == terms["tkt"].sampler


def test_an_own_term_alone_brings_the_target_in(write):
    alone, plain = (tiny_config(f, {"method": "source_only"}) for f in (write(), "custom"))
    assert sees_target(alone) and needs_rehearsal(alone)
    assert not sees_target(plain) and not needs_rehearsal(plain)


def test_a_comparisons_baseline_leaves_out_the_files_terms(write):
    methods = ["source_only", "tomo"]
    plan = plan_comparison(write(), {}, study=None, methods=methods, seeds=1, split="val")
    baseline, tomo = plan.directions[0].variants.values()
    assert not baseline["adapt.terms"] and tomo["adapt.terms"].startswith("Gap@")


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("solved.cost", "2 * solved.cost", True),
        ("RHO = 0.5", "RHO = 0.6", True),
        ("Unbalanced(RHO)", "Unbalanced(-RHO)", True),
        ("UNUSED = 1", "UNUSED = 2", False),
        ("A docstring", "Another", False),
        ("# A comment.", "\n", False),
        ("nn.Dense(4)", "nn.Dense(5)", False),
    ],
)
def test_a_function_is_known_by_its_code_and_not_its_place(write, old, new, changes):
    before, after = (
        read_settings(file, {})["tkt.problem"] for file in (write(), write(old, new, "other.py"))
    )
    assert (before != after) == changes


def test_a_change_in_the_users_own_module_is_noticed(write, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    references = set()
    for body in ("x @ y.T", "-x @ y.T"):
        (tmp_path / "my_costs.py").write_text(f"def dot(x, y):\n    return {body}")
        file = write("UNUSED = 1", "from my_costs import dot")
        references.add(read_settings(file, {"tkt.cost": "dot"})["tkt.cost"])
        del sys.modules["my_costs"]
    assert len(references) == 2


def test_another_process_finds_the_code_unless_it_has_changed(write, monkeypatch):
    config = tiny_config(write(), {})
    monkeypatch.setattr(own_code, "_READ", {})
    assert "Gap" in build_terms(config, (1,))
    write("nn.Dense(4)", "nn.Dense(5)")
    assert "Gap" in build_terms(config, (1,))
    monkeypatch.setattr(own_code, "_READ", {})
    with pytest.raises(UserError, match="no longer defines Gap"):
        build_terms(config, (1,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= through_the_plan", "= 'unbalance'", "one of entropic, divergence, unbalanced"),
        ("= through_the_plan", "= lambda *_: 0", "a function with a name at the top level"),
        ("= through_the_plan", "= 'RHO'", "'RHO' is not"),
        ("through_the_plan", "sliced", "built-in name"),
        ("Gap", "tkt", "already use the name tkt"),
        ("[Gap]", "[manhattan]", "manhattan must be a Flax module"),
    ],
)
def test_a_mistake_in_naming_code_is_explained(write, old, new, message):
    with pytest.raises(UserError, match=message):
        terms_of(write(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "changes", "message"),
    [
        ("tkt", "solved.cost", "solved.costs", {}, r"mine\.py, line 17.*costs"),
        ("tkt", "=solved.cost", "=solved.plan", {}, "a scalar loss"),
        ("tkt", "", "", {"adapt.gradient": "envelope"}, "no gradient of the plan or the cost"),
        ("mkt", "", "", {"mkt.problem": "sliced"}, "only the sqeuclidean"),
        ("Gap", ").mean()}", ")}", {}, "gap must be a scalar"),
        ("Gap", "return TermResult", "return ", {}, "must return a TermResult"),
    ],
)
def test_a_term_that_cannot_train_is_refused_on_shapes(write, name, old, new, changes, message):
    with pytest.raises(UserError, match=f"{name} cannot be trained.*{message}"):
        rehearse(name, terms_of(write(old, new), changes)[name], SOURCE, TARGET)


def test_a_solver_that_does_not_converge_is_named_once(tmp_path, caplog):
    scalars = {"tkt/unconverged": 0.01, "mkt/unconverged": 0.5, "mkt/marginal_error": 0.02}
    (note,) = convergence_notes(scalars)
    assert "mkt did not converge (50% of its problems" in note and "0.02" in note
    for alone in ({"gm/unconverged": 0.5}, {"gm/marginal_error": 0.02}):
        assert len(convergence_notes(alone)) == 1
    monitor = Monitor(tmp_path, 0, 2, 0)
    with caplog.at_level(logging.WARNING):
        for step in (1, 2):
            monitor.report(step, [scalars | {"train/skipped_in_a_row": 0}])
    monitor.close()
    assert caplog.messages == [f"Step 1: {note}"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_run_with_own_code_resumes_compares_and_predicts(write, scans, tmp_path, capsys):
    changes = {"train.steps": 4, "train.log_every": 1, "mkt.enabled": False}
    keys = scans.train_arguments(changes)[1:]
    run = tmp_path / "all/runs/source-target/tomo/0"

    def train(file, *flags):
        return run_main(f"--config={file}", *keys, f"--workdir={run}", *flags)

    assert train(write("solved.cost", "solved.costs")) == 1 and not list(run.glob("*.json"))
    assert train(write(), "--config.train.stop_after=2") == 0
    assert train(write("RHO = 0.5", "RHO = 0.6")) == 1
    assert "different run: tkt.problem is through_the_plan@" in capsys.readouterr().err
    comparison = "--methods=tomo", "--seeds=1", f"--workdir={tmp_path / 'all'}"
    assert run_main("compare", f"--config={write(name='moved.py')}", *keys, *comparison) == 0
    assert "Resuming from step 2" in capsys.readouterr().err

    scalars = json.loads((run / "results.json").read_text())["last_scalars"]
    assert scalars["Gap/calls"] == 4 and scalars["Gap/gap"] > 0
    assert 0 < scalars["tkt/plan_mass"] < 1 and scalars["tkt/iterations"] == 300
    shared = [path for path in run.rglob("*") if path.is_file() and "private" not in path.parts]
    assert not [path for path in shared if tmp_path.name.encode() in path.read_bytes()]
    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert len(tomo_jax.load(run).predict([draw_scan(np.random.default_rng(0), 90)[0]])) == 1
