"""Every task, in dependency order."""

from hsa._stages.features import PRIORS
from training.tasks.base import Task
from training.tasks.error_calibration import CalibrationTask
from training.tasks.error_regression import ChainErrorTask, DeconvolutionErrorTask
from training.tasks.networks.table import NETWORKS, REFINEMENT_NETWORKS
from training.tasks.networks.task import NetworkTask, RefinementTask
from training.tasks.noise_estimator import ExcessPowerTask
from training.tasks.noise_spectrum import SpectrumTask
from training.tasks.prior_selector import SelectorTask, SmallImageSelectorTask
from training.tasks.priors import PriorTask

TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        *map(PriorTask, PRIORS),
        NetworkTask(NETWORKS),
        RefinementTask(REFINEMENT_NETWORKS),
        SelectorTask(),
        SmallImageSelectorTask(),
        ExcessPowerTask(),
        SpectrumTask(),
        CalibrationTask(),
        ChainErrorTask(),
        DeconvolutionErrorTask(),
    )
}
