"""A Run's data as tensors on a device, its network, and the protocol's frozen passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dlm import evaluation, likelihoods, objectives, regularizers
from dlm.datasets.catalog import IMAGE_SETS, NAMED
from dlm.datasets.preprocessing import Preprocessing
from dlm.datasets.splits import SIDE, Array, Split
from dlm.engine import weights
from dlm.engine.batches import Batches
from dlm.engine.randomness import CPU, global_stream, stream
from dlm.jobs.building import build_network
from dlm.jobs.run import Run
from dlm.jobs.scales import ETA, SMOOTHING, TEST_SAMPLES, TRAIN_SAMPLES
from dlm.jobs.store import Store
from dlm.posterior import MeanField
from dlm.support.errors import InputError, RunError

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)  # the authors use CIFAR-10's for all four


@dataclass(frozen=True)
class CropAndFlip:
    """Pad with ``fill``, crop and flip at random, a whole batch at once."""

    pad: int
    fill: Tensor  # black, normalised: the protocol pads before it normalises
    flips: float = 0.5  # the share that is flipped

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        count, channels, size, _ = x.shape
        padded = self.fill.expand(count, size + 2 * self.pad, size + 2 * self.pad, channels).clone()
        padded[:, self.pad : -self.pad, self.pad : -self.pad] = x.permute(0, 2, 3, 1)
        top, left = torch.randint(2 * self.pad + 1, (2, count, 1), generator=generator, device=x.device)
        flip = torch.rand(count, 1, generator=generator, device=x.device) < self.flips
        steps, images = torch.arange(size, device=x.device), torch.arange(count, device=x.device)
        rows, columns = top + steps, left + torch.where(flip, size - 1 - steps, steps)
        return padded[images[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


class PreparedRun:
    def __init__(self, run: Run, device: torch.device = CPU, precision: str = "float32") -> None:
        self.run, self.device, self.precision = run, device, precision
        self.subset = rows = run.subset()
        self.images = rows.train.x.ndim == 4
        self._inputs: Callable[[Array], Tensor]
        if run.dataset in NAMED:
            self._inputs = self._as_in_the_protocol
        else:
            own = Preprocessing.fit(rows.train.x, rows.train.y, [], run.settings.pixels)
            self._inputs = lambda x: torch.from_numpy(own.inputs(x))
        self.y_mean = float(rows.train.y.mean())
        self.y_std = 1.0 if rows.classes else float(rows.train.y.std()) or 1.0
        self.log_unit = math.log(self.y_std)  # turns a standardised target's NLL into its own units
        self.likelihood: Callable[[Tensor, Tensor], Tensor] = (
            likelihoods.categorical if rows.classes else likelihoods.gaussian
        )
        augment = None
        if self.images:
            black = self._inputs(np.zeros_like(rows.train.x[:1]))[0, :, 0, 0].to(device)
            augment = CropAndFlip(run.settings.pixels // 8, black, 0.5 if run.flip or run.dataset in NAMED else 0)
        self.train = self.batches(rows.train, augment=augment, shuffle=True)
        self.frozen = Batches(self.train.data, self.train.batch_size, augment=augment)
        self.test = self.batches(rows.test)

    def _as_in_the_protocol(self, inputs: Array) -> Tensor:
        """A named set's rows, standardised; or its images, averaged down to the scale's size and normalised."""
        x = torch.tensor(inputs)
        if self.run.dataset not in IMAGE_SETS:
            std, mean = torch.std_mean(torch.tensor(self.subset.train.x), 0, correction=0)
            return x.sub_(mean).div_(torch.where(std > 1e-7 * mean.abs(), std, 1)).float()  # a constant column stays 0
        x = nn.functional.avg_pool2d(x.permute(0, 3, 1, 2).float().div_(255), SIDE // self.run.settings.pixels)
        return x.permute(0, 2, 3, 1).sub_(torch.tensor(MEAN)).div_(torch.tensor(STD)).permute(0, 3, 1, 2)

    def batches(self, split: Split, **options: Any) -> Batches:
        y = torch.tensor(split.y) if self.subset.classes else torch.tensor((split.y - self.y_mean) / self.y_std).float()
        tensors = self._inputs(split.x).to(self.device), y.to(self.device)
        return Batches(tensors, self.run.batch_size or self.run.settings.batch_size, **options)

    def posterior(self, run: Run) -> MeanField:
        """The start of ``run``. A user's network keeps its own initial means."""
        with global_stream(run.seed, "network"):
            network = build_network(run.network, run.scale, self.test.data[0][:2].cpu(), self.subset.classes)
        try:
            q = MeanField(network, bayesian=[] if run.plain else run.bayesian.split(",") if run.bayesian else None)
        except ValueError as error:
            raise InputError(str(error)) from None
        q.batch_statistics, q.likelihood = True, self.likelihood  # the protocol's BatchNorm uses the batch's statistics
        with torch.no_grad():
            # Every weight has the same start, whichever layers are Bayesian.
            sampled = q.by_name(q.mu)
            trainable = ((name, weight) for name, weight in network.named_parameters() if weight.requires_grad)
            is_sampled = torch.cat([torch.full((weight.numel(),), name in sampled) for name, weight in trainable])
            mu, rho = torch.randn(2, len(is_sampled), generator=stream(run.seed, "start"))
            q.rho.copy_(-5 + 0.1 * rho[is_sampled])
            if ":" not in run.network:
                q.mu.copy_(run.start_deviation * mu[is_sampled])
                if q.plain is not None:
                    q.plain.copy_(run.start_deviation * mu[~is_sampled])
        return q.to(self.device)

    def trained(self, run: Run, store: Store) -> MeanField:
        """The end of ``run``."""
        record, path = store.find(run), store.posterior(run)
        if not record or not path:
            raise RunError(f"it needs the weights of {run.key}, which has not finished")
        try:
            q = self.posterior(run).load(path)
            if weights.digest(q.state_dict()) != record.weights:
                raise ValueError(f"{path} does not hold the weights of its record")
        except ValueError as error:
            raise InputError(f"{error}: restore it, or delete it to train it again") from None
        return q

    def outputs(self, q: MeanField, batches: Batches, samples: int, purpose: str, epoch: int) -> list[Any]:
        draws = samples if len(q.mu) else 1  # a deterministic network has nothing to draw
        return evaluation.frozen_pass(q, batches, draws, self.run.seed, purpose, epoch, self.precision)

    def score(self, results: list[Any]) -> dict[str, float]:
        """Regression scores are in the target's own units."""
        scores = evaluation.score(results, self.likelihood)
        scores["nll"] += self.log_unit
        return scores | ({"rmse": scores["rmse"] * self.y_std} if "rmse" in scores else {})

    @torch.no_grad()
    def measure(self, q: MeanField, epoch: int) -> dict[str, float]:
        """Everything that a curve or a path shows, with the random streams of ``epoch``."""
        scores = self.score(self.outputs(q, self.test, TEST_SAMPLES, "test", epoch))
        results = self.outputs(q, self.frozen, TRAIN_SAMPLES, "train", epoch)
        log_lik = evaluation.log_likelihoods(results, self.likelihood)
        kl = regularizers.kl(q.mu.double(), q.variance.double(), prior_variance=self.run.prior_variance).item()
        kl /= self.train.examples
        elbo, dlm = (loss(log_lik).item() + self.log_unit for loss in (objectives.elbo_loss, objectives.dlm_loss))
        return {
            "test_nll": scores.pop("nll"),
            **scores,
            "elbo_loss": elbo,
            "dlm_loss": dlm,
            "kl": kl,
            "elbo_objective": elbo + ETA * kl,
            "dlm_objective": dlm + ETA * kl,
            "smoothed_dlm_objective": objectives.dlm_loss(log_lik, SMOOTHING).item() + self.log_unit + ETA * kl,
            "mu_norm": means(q).norm().item(),
            "sigma_max": q.sigma.max().item() if len(q.mu) else 0.0,
        }


def means(q: MeanField) -> Tensor:
    """A posterior's means, or a deterministic network's weights."""
    return q.mu if len(q.mu) or q.plain is None else q.plain
