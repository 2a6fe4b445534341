"""The form whose fields are arguments of `restore`."""

from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QFormLayout, QLineEdit, QWidget

from hsa import noise, priors

# By label: the arguments for a sigma, which is None if it is to be estimated.
NOISE_WITH_SIGMA: dict[str, Callable[[float | None], dict[str, Any]]] = {
    "general": lambda sigma: {"sigma": sigma},
    "MRI magnitude": lambda sigma: {"noise": noise.Rician(sigma)},
}
NOISE_WITHOUT_SIGMA = {"photon counts": noise.Poisson(), "speckle": noise.Speckle()}


def _create_spin_box(low: float, high: float, step: float) -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setRange(low, high)
    box.setSingleStep(step)
    box.setValue(1)
    return box


class OptionsForm(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.noise, self.sigma, self.prior = QComboBox(), QLineEdit(), QComboBox()
        self.noise.addItems([*NOISE_WITH_SIGMA, *NOISE_WITHOUT_SIGMA])
        self.noise.currentTextChanged.connect(self._update_sigma_field)
        self.sigma.setPlaceholderText("estimated")
        self.prior.addItems(["auto", *priors.NAMES])
        self.strength, self.effort = _create_spin_box(0.1, 10, 0.1), _create_spin_box(0.01, 100, 0.25)
        self.fill, self.uncertainty = QCheckBox(), QCheckBox()
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for label, field, tooltip in [
            ("noise", self.noise, '"general" estimates the whole noise model, or is white noise if sigma is set'),
            ("sigma", self.sigma, "The standard deviation of the noise, in the units of the layer"),
            ("prior", self.prior, '"auto" selects it from the image'),
            ("strength", self.strength, "Multiplies the noise level: above 1 smooths more"),
            ("effort", self.effort, "Scales the work"),
            ("fill NaN", self.fill, "Inpaint missing pixels"),
            ("uncertainty", self.uncertainty, "Add a layer with the standard deviation of each pixel's error"),
        ]:
            field.setToolTip(tooltip)
            layout.addRow(label, field)

    def _update_sigma_field(self, noise_label: str) -> None:
        self.sigma.setEnabled(noise_label in NOISE_WITH_SIGMA)

    def _parse_sigma(self) -> float | None:
        text = self.sigma.text().strip()
        try:
            return float(text) if text else None
        except ValueError:
            raise ValueError(f"sigma must be a number such as 12.5, or empty to estimate it, not {text!r}") from None

    def build_arguments(self) -> dict[str, Any]:
        label = self.noise.currentText()
        if label in NOISE_WITH_SIGMA:
            noise_arguments = NOISE_WITH_SIGMA[label](self._parse_sigma())
        else:
            noise_arguments = {"noise": NOISE_WITHOUT_SIGMA[label]}
        return noise_arguments | {
            "prior": self.prior.currentText(),
            "strength": self.strength.value(),
            "effort": self.effort.value(),
            "fill": self.fill.isChecked(),
        }
