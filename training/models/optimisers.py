"""Muon and AdamW in a form that a CUDA graph can capture, and full-batch L-BFGS."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

MUON_MOMENTUM, MUON_WEIGHT_DECAY = 0.95, 0.03
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.775, 2.0315), 5
GRAPH_WARMUP_STEPS = 3


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of a stack of matrices to about 1, by Muon's Newton-Schulz iteration."""
    is_tall, (linear, cubic, quintic) = matrices.shape[1] > matrices.shape[2], NEWTON_SCHULZ_COEFFICIENTS
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(torch.bfloat16 if x.is_cuda else torch.float32)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.mT if is_tall else x).float()


class Optimiser:
    """Muon on `muon_parameters` and AdamW on `adam_parameters`, with gradient clipping.

    `learning_rate` is a tensor on the parameters' device, so that a captured graph follows changes to it.
    """

    def __init__(
        self,
        adam_parameters: Sequence[nn.Parameter],
        muon_parameters: Sequence[nn.Parameter],
        learning_rate: Tensor,
        *,
        betas: tuple[float, float],
        weight_decay: float,
        max_gradient_norm: float,
    ) -> None:
        self._parameters = [*adam_parameters, *muon_parameters]
        self._learning_rate, self._max_gradient_norm = learning_rate, max_gradient_norm
        shapes = dict.fromkeys(parameter.shape for parameter in muon_parameters)
        self._groups: list[list[Tensor]] = [[p for p in muon_parameters if p.shape == shape] for shape in shapes]
        self._momenta = [
            torch.zeros(len(group), *group[0].shape, device=learning_rate.device) for group in self._groups
        ]
        is_cuda = learning_rate.is_cuda
        self._adam = torch.optim.AdamW(
            adam_parameters, learning_rate, betas, weight_decay=weight_decay, fused=True, capturable=is_cuda
        )

    def minimise(self, loss: Tensor) -> None:
        """Take one step. A non-finite gradient counts as 0, as a captured graph cannot skip the step."""
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        with torch.no_grad():
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
            flat = torch.cat([gradient.reshape(-1) for gradient in gradients]).nan_to_num_(0, 0, 0)
            flat *= (self._max_gradient_norm / (flat.norm() + 1e-6)).clamp(max=1)
            clipped = flat.split([gradient.numel() for gradient in gradients])
            torch._foreach_copy_(gradients, [new.view_as(old) for new, old in zip(clipped, gradients, strict=True)])
            self._adam.step()
            for group, momentum in zip(self._groups, self._momenta, strict=True):
                gradient = torch.stack([parameter.grad for parameter in group if parameter.grad is not None])
                update = orthogonalise(gradient.lerp(momentum.lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM))
                # The factor matches the root mean square of AdamW's update, so that one learning rate serves both.
                update = update * (0.2 * max(update.shape[1:]) ** 0.5) + MUON_WEIGHT_DECAY * torch.stack(group)
                torch._foreach_sub_(group, list((update * self._learning_rate).contiguous().unbind()))

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict()["state"], "muon": self._momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["adam"]})
        self._adam.param_groups[0]["lr"] = self._learning_rate  # Loading replaced the tensor by a copy.
        for momentum, saved in zip(self._momenta, state["muon"], strict=True):
            momentum.copy_(saved)


def capture_graph(take_step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Return `take_step` as a CUDA graph, after `GRAPH_WARMUP_STEPS` eager steps. On a CPU, return it unchanged."""
    if device.type != "cuda":
        return take_step
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(GRAPH_WARMUP_STEPS):
            take_step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        take_step()
    return graph.replay


def minimise_lbfgs(parameters: Iterable[Tensor], compute_loss: Callable[[], Tensor], iteration_count: int) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=iteration_count, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss.detach()

    optimiser.step(evaluate)
