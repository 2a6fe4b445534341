"""The simulators of correlated or signal-dependent noise, by name."""

from training.degradations import cameras, scientific
from training.degradations.pair import Simulator

SIMULATORS: dict[str, Simulator] = {
    "smoothed": scientific.simulate_smoothed,
    "blurred": scientific.simulate_blurred,
    "two_scale": scientific.simulate_two_scale,
    "random_spectrum": scientific.simulate_random_spectrum,
    "scanner": scientific.simulate_scanner,
    "ct": scientific.simulate_ct,
    "body_ct": scientific.simulate_body_ct,
    "mri": scientific.simulate_mri,
    "log_speckle": scientific.simulate_log_speckle,
    "multiplicative_speckle": scientific.simulate_multiplicative_speckle,
    "resampled": cameras.simulate_resampled,
    "sharpened": cameras.simulate_sharpened,
    "shared_channels": cameras.simulate_shared_channels,
    "jpeg": cameras.simulate_jpeg,
    "demosaiced": cameras.simulate_demosaiced,
    "camera": cameras.simulate_camera,
    "phone": cameras.simulate_phone,
    "denoising_camera": cameras.simulate_denoising_camera,
    "edge_preserving_camera": cameras.simulate_edge_preserving_camera,
}
