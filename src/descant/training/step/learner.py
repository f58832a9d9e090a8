"""One step: this rank's micro-batches, the sum over all ranks, the guard and the optimiser."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from descant import pulse
from descant.cluster.group import Group
from descant.controls import Controls
from descant.data.batch import Batch
from descant.data.plan import MicroBatch, Step
from descant.data.upload import Uploader, pinned_for
from descant.errors import RunFailure
from descant.kernels.agreement import KernelCheck
from descant.tasks.task import Progress
from descant.training.graphs.replaying import Graphs
from descant.training.optim.adam import Adam
from descant.training.optim.averaging import WeightAverage
from descant.training.optim.flat import FlatParameters
from descant.training.optim.scaled_adam import ScaledAdam
from descant.training.optim.settings import OptimiserSettings
from descant.training.recipe import TrainerSettings
from descant.training.step.buffers import SharedBuffers
from descant.training.step.exchange import StepSum
from descant.training.step.loss_scale import LossScale
from descant.training.step.micro_batch import ForwardPass

# Saving a checkpoint and comparing the ranks take this many copies of the weights, outside the graphs' memory.
SPARE_COPIES = 3


class Optimiser(Protocol):
    state: dict[str, Tensor]
    by_block: ClassVar[tuple[str, ...]]
    """The parts of `state` that have a row for each block of the flat buffer."""
    by_tensor: ClassVar[tuple[str, ...]]
    """And those that have one for each parameter."""

    def __init__(self, flat: FlatParameters, settings: OptimiserSettings) -> None: ...

    def measure(self, gradient: Tensor, gain: Tensor) -> Any:
        """What `step` needs to know of the gradient times `gain`. Its field `gg` adds up to the squared norm."""

    def step(self, gradient: Tensor, lr: Tensor, accept: Tensor, measured: Any) -> Tensor: ...

    def never_had_gradient(self) -> list[str]: ...

    def kernel_checks(self) -> Sequence[KernelCheck]: ...


class Votes(NamedTuple):
    """What one rank may notice, and all must act on after the same step."""

    stop: bool = False
    save: bool = False
    unreadable: bool = False


@dataclass(frozen=True)
class Outcome:
    """The same on every rank, except for `parts`."""

    finite: bool
    loss: float
    """Divided by `count`."""
    count: float
    gradient_norm: float
    clipping: float
    loss_scale: float
    votes: Votes
    """Each is true if it was on any rank."""
    parts: dict[str, Tensor]
    """This rank's own sums of the loss's parts."""


class Learner:
    """Everything that a step changes."""

    def __init__(self, forward: ForwardPass, settings: TrainerSettings, group: Group) -> None:
        self.forward, self.model, self._group = forward, forward.task.model, group
        parameters = dict(self.model.named_parameters())
        # Only if the recipe freezes, since a user's task may switch a parameter on in the course of a run.
        self.frozen = {n: p for n, p in parameters.items() if settings.finetune.freezes and not p.requires_grad}
        """They have no state in the optimiser, and no part in the average or in the exchange of gradients."""
        self.flat = FlatParameters({name: each for name, each in parameters.items() if name not in self.frozen})
        self.buffers = SharedBuffers(self.model)
        kind: type[Optimiser] = ScaledAdam if settings.optimiser.method == "scaled_adam" else Adam
        self.optimiser = kind(self.flat, settings.optimiser)
        self.loss_scale = LossScale(group.device, dynamic=forward.precision == "fp16")
        self.average = WeightAverage(self.flat.values, settings.average, self.buffers.live)
        self.per_step = settings.batch.per_step
        self.own_micro_batches = range(group.rank, self.per_step, group.size)
        shapes = {
            "gradient": tuple(self.flat.values.shape),
            "buffer_changes": (self.buffers.size,),
            "loss": (),
            "count": (),
            # What the hosts tell each other rides along, and so costs no collective of its own.
            "notes": (self.per_step + len(Votes._fields),),
        }
        self._sum = StepSum(shapes, group, ordered=settings.train.exact)
        self.sums = self._sum.parts
        self._gradients = self.flat.views(self.sums["gradient"])
        self._uploader = Uploader(group.device)
        self.lr = torch.zeros((), device=group.device)
        # Both run eagerly until `capture_graphs` has recorded and checked them.
        self.graphs = Graphs(self.accumulate, self.model, group.device, SPARE_COPIES * self.flat.values.nbytes)
        self.run_update: Callable[[], Tensor] = self.update

    def graph_counts(self) -> dict[str, int]:
        """For the record: those of the micro-batch's shapes, and that of the guard and the optimiser."""
        return {"graphs": len(self.graphs), "optimiser_graphs": int(self.run_update != self.update)}

    def kernel_checks(self) -> list[KernelCheck]:
        return [*self.forward.kernel_checks(), *self.optimiser.kernel_checks()]

    def step(
        self,
        planned: Step,
        batches: Sequence[Batch | None],
        progress: Progress,
        lr: float,
        votes: Votes,
        upcoming: Batch | None = None,
    ) -> Outcome:
        """`batches` are this rank's own, and `upcoming` is its first of the next step, if that is at hand.

        Nothing is read back from the device until the optimiser is done.
        """
        sums, parts = self.sums, dict[str, Tensor]()
        self._sum.begin()
        self.buffers.begin_step()
        marks = [_mark(planned.micro_batches[j]) * (j in self.own_micro_batches) for j in range(self.per_step)]
        told = pinned_for(self._group.device, torch.tensor([*marks, *votes], dtype=torch.float32))
        sums["notes"].copy_(told, non_blocking=True)
        successors = iter([*filter(None, batches), upcoming][1:])
        for round_number, first in enumerate(range(0, self.per_step, self._group.size)):
            if round_number < len(batches) and (batch := batches[round_number]) is not None:
                batch = self._uploader.take(batch, then=next(successors))
                for name, part in self.add_micro_batch(batch, progress, first + self._group.rank).items():
                    parts[name] = parts.get(name, 0) + part  # A new tensor: the next replay overwrites `part`.
            self._sum.end_round()
        self._sum.finish()
        pulse.beat("updating the weights")
        self.lr.fill_(lr)
        figures = self.run_update()
        self.average.update(progress.step, progress.total_steps)
        with pulse.waiting("waiting for the device"):
            finite, loss, count, norm, clipping, scale, *notes = torch.cat([figures, sums["notes"]]).tolist()
        _check_marks(notes[: self.per_step], planned, progress.step)
        votes = Votes(*map(bool, notes[self.per_step :]))
        return Outcome(bool(finite), loss, count, norm, clipping, scale, votes, parts)

    def add_micro_batch(self, batch: Batch, progress: Progress, number: int) -> dict[str, Tensor]:
        """Add its gradient, loss and count to the step's sums, and return the parts of its loss."""
        return self.graphs.run(batch, self.forward.draw(progress, number))

    def accumulate(self, batch: Batch, controls: Controls) -> dict[str, Tensor]:
        """The device's share of `add_micro_batch`, which is what a graph holds."""
        sums = self.sums
        pulse.beat("in the forward pass")
        loss = self.forward.loss(batch, controls)
        pulse.beat("in the backward pass")
        if loss.total.requires_grad:
            (loss.total.float() * self.loss_scale.value).backward()
        # A parameter that this micro-batch did not use adds nothing, whatever it does on other ranks.
        used = [
            (view, p.grad) for view, p in zip(self._gradients, self.flat.parameters, strict=True) if p.grad is not None
        ]
        with torch.no_grad():
            if used:
                torch._foreach_add_(*map(list, zip(*used, strict=True)))
            sums["loss"] += loss.total
            sums["count"] += loss.count
            self.buffers.move_changes_to(sums["buffer_changes"], loss.count)
        for parameter in self.flat.parameters:
            parameter.grad = None
        return {name: part.detach() for name, part in loss.parts.items()}

    @torch.no_grad()
    def update(self) -> Tensor:
        """The guard and the optimiser. Every rank holds the same sums, and so comes to the same decision."""
        sums, has_count = self.sums, self.sums["count"] > 0
        count = torch.where(has_count, sums["count"], 1)
        scale = self.loss_scale.value.clone()
        measured = self.optimiser.measure(sums["gradient"], gain=(count * scale).reciprocal_())
        norm = measured.gg.sum().sqrt_()
        finite = (norm + sums["loss"] + sums["count"] + sums["buffer_changes"].sum()).isfinite()
        accept = finite & has_count
        clipping = self.optimiser.step(sums["gradient"], self.lr, accept, measured)
        self.buffers.apply(sums["buffer_changes"] / count, accept)
        self.loss_scale.update(finite)
        return torch.stack([finite, sums["loss"] / count, sums["count"], norm, clipping, scale])

    def abandon_micro_batch(self) -> None:
        """After a failure. Whatever comes next runs eagerly, and has the graphs' memory to do so."""
        self.graphs.release()
        self.model.zero_grad()
        self.buffers.undo()

    def state(self) -> dict[str, Tensor]:
        """The live tensors, all of which a checkpoint holds."""
        holders = {
            "parameters": {"values": self.flat.values},
            "buffers": self.buffers.live,
            "optimiser": self.optimiser.state,
            "loss_scale": self.loss_scale.state,
            "average": self.average.state,
        }
        return {f"{holder}.{name}": tensor for holder, tensors in holders.items() for name, tensor in tensors.items()}

    def state_by_block(self) -> list[str]:
        """The names in `state` of the tensors that have a row for each block of the flat buffer."""
        return ["parameters.values", "average.mean", *(f"optimiser.{name}" for name in self.optimiser.by_block)]

    def state_by_tensor(self) -> list[str]:
        """And of those that have one for each parameter."""
        return [f"optimiser.{name}" for name in self.optimiser.by_tensor]

    @contextmanager
    def delivered_weights(self) -> Iterator[None]:
        """Gives the model the weights that the run would deliver now: the average, once that has begun."""
        live = self.flat.values.clone()
        self.buffers.begin_step()
        self.average.put_in_place()
        self.model.eval()
        try:
            yield
        finally:
            self.model.train()
            self.buffers.undo()
            self.flat.values.copy_(live)

    def set_buffers(self, values: Mapping[str, Tensor]) -> None:
        """Between steps. The values also take the place of the buffers' averages."""
        for name, value in values.items():
            self.buffers.live[name].copy_(value)
            if self.buffers.live[name].is_floating_point():  # No other kind is averaged.
                self.average.state[f"buffers.{name}"].copy_(value)
        self.buffers.begin_step()

    def check_ranks_agree(self, step: int) -> None:
        tensors = [self.flat.values, *self.buffers.live.values()]
        bits = torch.stack([tensor.float().flatten().view(torch.int32).sum() for tensor in tensors]).sum()
        checksums = self._group.gather(int(bits))
        usual = max(checksums, key=checksums.count)
        if odd := [str(rank) for rank, checksum in enumerate(checksums) if checksum != usual]:
            raise RunFailure(
                f"After step {step} the weights on rank {', '.join(odd)} differ from those on the other ranks.",
                "Either the task changes parameters outside the optimiser, the ranks run on different kinds of device, "
                "or that device is faulty. The last checkpoint was saved while the ranks agreed.",
            )


def _mark(micro_batch: MicroBatch) -> int:
    """A number that stands for the utterances, small enough for float32 to add exactly."""
    return 1 + zlib.crc32(micro_batch.utterances.tobytes()) % 4093


def _check_marks(marks: list[float], planned: Step, step: int) -> None:
    if marks != [_mark(micro_batch) for micro_batch in planned.micro_batches]:
        raise RunFailure(
            f"In step {step} the ranks did not train on each planned micro-batch exactly once.",
            "Give all machines the same releases of descant and NumPy, and the same data.",
        )
