"""One U-Net with its loss, its optimiser and the moving average of its weights."""

import copy
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from training.models.optimisers import Optimiser
from training.models.unet import UNet
from training.tasks.networks.batches import Batch
from training.tasks.networks.table import STREAMS, NetworkSpec

TEACHER_WEIGHT = 0.6  # Of the teacher's correction in a student's target.
COVERAGE = 0.9
LAPLACE_QUANTILE = -math.log(1 - COVERAGE)  # In scales of a Laplace distribution.


def _compute_squared_error(difference: Tensor, batch: Batch) -> Tensor:
    return (batch.weights * difference**2).mean((1, 2))


def compute_gain(correction: Tensor, batch: Batch) -> Tensor:
    """Return each crop's gain over the chain's mean, in dB."""
    before, after = (
        _compute_squared_error(x, batch) + batch.loss_floor for x in (batch.target, correction - batch.target)
    )
    return 10 * torch.log10(before / after)


class Learner:
    def __init__(self, spec: NetworkSpec, learning_rate: Tensor, dtype: torch.dtype) -> None:
        device, self._dtype = learning_rate.device, dtype
        self._spec = spec
        self.network = UNet(spec.levels).to(device)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self._stream_weights = torch.tensor([float(spec.stream_loss_weights.get(s, 1)) for s in STREAMS], device=device)
        # Muon suits the hidden matrices, but not biases, the conditioning or the output layer.
        parameters = dict(self.network.named_parameters())
        hidden = [
            name
            for name, parameter in parameters.items()
            if parameter.ndim == 2 and "shift" not in name and not name.startswith(("context", "up.0"))
        ]
        self._optimiser = Optimiser(
            [parameter for name, parameter in parameters.items() if name not in hidden],
            [parameters[name] for name in hidden],
            learning_rate, betas=(0.9, 0.98), weight_decay=0.01, max_gradient_norm=2.0,
        )  # fmt: skip

    def take_step(self, batch: Batch, teacher_correction: Tensor | None) -> Tensor:
        """Minimise each crop's log error, and the quantile loss of the error scale. Return the correction."""
        correction, log_error_scale = self.network(batch.inputs, batch.conditioning, self._dtype)
        error = _compute_squared_error(correction - batch.target, batch)
        if teacher_correction is not None:  # Keep the value, but take a gradient of lower variance.
            distilled_target = torch.lerp(batch.target, teacher_correction, TEACHER_WEIGHT)
            distilled_error = _compute_squared_error(correction - distilled_target, batch)
            error = error.detach() + distilled_error - distilled_error.detach()
        log_error = torch.log(error + batch.loss_floor)
        chain_log_error = torch.log(_compute_squared_error(batch.target, batch) + batch.loss_floor)
        penalty = self._spec.degradation_penalty * (log_error - chain_log_error).relu()
        loss = (log_error + penalty) * self._stream_weights[batch.stream]
        # Edges count twice, as an undetected faint edge is the likeliest cause of an interval that misses.
        excess = torch.log((correction.detach() - batch.target).abs() / LAPLACE_QUANTILE + 1e-4) - log_error_scale
        pinball = (functional.softplus(excess, beta=10) - (1 - COVERAGE) * excess) * batch.weights * (1 + batch.is_edge)
        self._optimiser.minimise(loss.mean() + self._spec.quantile_loss_weight * pinball.mean())
        return correction.detach()

    @torch.no_grad()
    def update_average(self, rate: float) -> None:
        torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), rate)

    def _list_parts(self) -> dict[str, UNet | Optimiser]:
        return {"network": self.network, "average": self.average, "optimiser": self._optimiser}

    def state_dict(self) -> dict[str, Any]:
        return {key: part.state_dict() for key, part in self._list_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, part in self._list_parts().items():
            part.load_state_dict(state[key])
