"""Noise of cameras and of image processing: demosaicing, tone curves, sharpening, resampling and JPEG."""

import functools
import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from hsa._base.checks import Array
from training.degradations.pair import UINT8_RANGE, Simulator, TrainingPair
from training.degradations.scientific import add_channel_axis
from training.sampling import Rng, sample_item, sample_log_uniform, sample_white_noise, to_float32

type Exposure = Callable[[], Array]  # Each call returns the same scene under new noise.


def _blur(image: Array, width: float, truncate: float = 4.0) -> Array:
    return ndimage.gaussian_filter(image, width, axes=(0, 1), truncate=truncate)


def _sharpen(image: Array, width: float, amount: float) -> Array:
    return image + amount * (image - _blur(image, width))


def _average_channels(image: Array) -> Array:
    """Return the mean over the last axis, and keep that axis. `np.mean` is slow along a short axis."""
    return image @ np.full((image.shape[-1], 1), 1 / image.shape[-1], np.float32)


def _scale_saturation(image: Array, factor: float) -> Array:
    return image + (factor - 1) * (image - _average_channels(image))


def _add_white_noise(clean: Array, sigma: float, rng: Rng) -> Array:
    return clean + sigma * sample_white_noise(clean.shape, rng)


def compress_jpeg(image: Array, quality: int, subsampling: int = 2) -> Array:
    buffer, pixels = io.BytesIO(), np.rint(image).clip(*UINT8_RANGE).astype(np.uint8)
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return to_float32(Image.open(buffer))


@functools.cache
def _build_bayer_masks(row_count: int, column_count: int) -> Array:
    rows, columns = np.indices((row_count, column_count)) % 2
    return to_float32([rows + columns == channel for channel in range(3)])


def demosaic(image: Array, use_colour_differences: bool = False) -> Array:
    """Sample `image` with an RGGB filter, and interpolate each channel, or its difference from green, bilinearly."""
    masks = _build_bayer_masks(*image.shape[:2])

    def interpolate(plane: Array, channel: int) -> Array:
        padded = np.pad(plane * masks[channel], 1, "reflect")
        rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
        total = rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]
        return np.where(masks[channel], plane, total / (8 if channel == 1 else 4))

    green = interpolate(image[..., 1], 1)
    base = green * use_colour_differences
    red, blue = (interpolate(image[..., channel] - base, channel) + base for channel in (0, 2))
    return np.stack([red, green, blue], -1)


def _accept_grey(simulate: Simulator) -> Simulator:
    """Extend an RGB simulator to grey images, by replicating and then averaging the channels."""

    @functools.wraps(simulate)
    def simulate_any(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
        if clean.ndim == 3:
            return simulate(clean, sigma, rng)
        pair = simulate(np.repeat(clean[..., None], 3, -1), sigma, rng)
        noisy, target = (_average_channels(image)[..., 0] for image in pair[:2])
        return pair._replace(noisy=noisy, target=target)

    return simulate_any


def simulate_resampled(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """A noisy image that was enlarged. The target is enlarged too, so its features move."""
    factor, order = sample_item([2, 3, rng.uniform(1.1, 3)], rng), sample_item([0, 1, 3], rng)
    height, width = clean.shape[:2]
    small = clean[: int(height / factor) + 2, : int(width / factor) + 2]

    def enlarge(image: Array) -> Array:
        planes = np.moveaxis(np.atleast_3d(image), -1, 0)
        enlarged = [ndimage.zoom(plane, factor, order=order, mode="reflect", grid_mode=True) for plane in planes]
        return np.stack(enlarged, -1)[:height, :width].reshape(clean.shape)

    return TrainingPair(enlarge(_add_white_noise(small, sigma, rng)), enlarge(small))


def simulate_sharpened(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    settings = rng.uniform(0.6, 2), rng.uniform(0.3, 1.5)
    return TrainingPair(_sharpen(_add_white_noise(clean, sigma, rng), *settings), _sharpen(clean, *settings))


def simulate_shared_channels(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Noise that the channels have in common, in part or in full."""
    common, independent_std = sample_white_noise(clean.shape[:2], rng), sample_log_uniform(rng, 0.03, 1)
    common = math.sqrt(1 - independent_std**2) * add_channel_axis(common, clean)
    return TrainingPair(_add_white_noise(clean + sigma * common, sigma * independent_std, rng), clean)


def make_jpeg_exposure(clean: Array, sigma: float, rng: Rng) -> Exposure:
    quality, subsampling = int(rng.integers(45, 98)), sample_item([0, 2, 2], rng)
    return lambda: compress_jpeg(_add_white_noise(clean, sigma, rng), quality, subsampling)


def simulate_jpeg(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    return TrainingPair(make_jpeg_exposure(clean, sigma, rng)(), clean.clip(*UINT8_RANGE), clip=UINT8_RANGE)


@_accept_grey
def simulate_demosaiced(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    method = rng.random() < 0.4
    return TrainingPair(demosaic(_add_white_noise(clean, sigma, rng), method), demosaic(clean, method))


class _Sensor(NamedTuple):
    """A tone curve with a linear toe, and photon noise. Linear intensities are in 0..1."""

    gamma: float
    toe: float
    dark_level: float
    slope_offset: float = 0.0  # Limits the noise level function near black, where the raw noise is clipped.

    @property
    def black_level(self) -> float:
        return float(self.toe ** (1 / self.gamma))

    def linearise(self, intensity: Array) -> Array:
        encoded = np.clip(intensity, *UINT8_RANGE) / 255 * (1 - self.black_level) + self.black_level
        return encoded**self.gamma - self.toe

    def apply_tone_curve(self, linear: Array) -> Array:
        return 255 * (np.maximum(linear + self.toe, 0) ** (1 / self.gamma) - self.black_level) / (1 - self.black_level)

    def compute_noise_level(self, intensity: Array) -> Array:
        linear = self.linearise(intensity)
        return np.sqrt(linear + self.dark_level) * (linear + self.toe + self.slope_offset) ** (1 / self.gamma - 1)

    def add_noise(self, linear: Array, sigma: float, min_balance: float, rng: Rng) -> Array:
        """Add noise that is about `sigma` at an encoded intensity of 100, amplified by a random white balance."""
        scale = sigma / 255 * self.gamma * (1 - self.black_level) / float(self.compute_noise_level(np.array(100.0)))
        balance = to_float32([rng.uniform(min_balance, 1.6), 1, rng.uniform(min_balance, 1.6)])
        std = np.sqrt(np.maximum(linear, 0) + self.dark_level) * (scale * balance)
        return linear + std * sample_white_noise(linear.shape, rng)


@_accept_grey
def simulate_camera(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Photon noise on a mosaic, then white balance, a tone curve, smoothing, sharpening and JPEG."""
    sensor = _Sensor(rng.uniform(1.6, 2.4), sample_log_uniform(rng, 0.005, 0.08), sample_log_uniform(rng, 0.005, 0.3))
    method, saturation, chrominance_blur = rng.random() < 0.8, rng.uniform(1, 1.6), sample_log_uniform(rng, 0.5, 4)
    luminance_blur, sharpening = rng.uniform(0, 0.9), (rng.uniform(0.7, 2), rng.uniform(0, 1.2))

    def develop(raw: Array) -> Array:
        image = sensor.apply_tone_curve(demosaic(raw, method))
        luminance = _average_channels(image)
        chrominance = saturation * _blur(image - luminance, chrominance_blur)
        return (_sharpen(_blur(luminance, luminance_blur), *sharpening) + chrominance).clip(*UINT8_RANGE)

    raw = sensor.linearise(clean)
    noisy = develop(sensor.add_noise(raw, sigma, 1, rng))
    if rng.random() < 0.7:
        noisy = compress_jpeg(noisy, int(rng.integers(85, 100)), int(rng.integers(3)))
    return TrainingPair(np.rint(noisy), develop(raw), sensor.compute_noise_level, UINT8_RANGE)


@_accept_grey
def simulate_phone(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    """Strong raw noise that is clipped at black, then demosaiced, colour-corrected and tone-mapped, unsmoothed."""
    toe, dark_level = sample_log_uniform(rng, 0.002, 0.03), sample_log_uniform(rng, 0.003, 0.3)
    sensor = _Sensor(rng.uniform(1.8, 2.4), toe, dark_level, slope_offset=0.02)
    method, saturation = rng.random() < 0.8, rng.uniform(1, 2)

    def develop(raw: Array) -> Array:
        return sensor.apply_tone_curve(_scale_saturation(demosaic(raw.clip(0, 1), method), saturation).clip(0, 1))

    exposed = clean.clip(*UINT8_RANGE) * sample_item([1, rng.uniform(0.3, 1)], rng)
    raw = _scale_saturation(sensor.linearise(exposed), 1 / saturation)
    noisy = develop(sensor.add_noise(raw, sigma, 1.1, rng))
    return TrainingPair(np.rint(noisy), develop(raw), sensor.compute_noise_level)


def make_denoising_exposure(clean: Array, sigma: float, rng: Rng) -> Exposure:
    """A camera that smooths flat regions more than textured ones, sharpens, and compresses."""
    grey_blur, chrominance_blur = rng.uniform(0.3, 0.9), sample_log_uniform(rng, 0.7, 5)
    thresholds = (rng.uniform(0.5, 2.5) * rng.uniform(0.4, 1) ** np.arange(3)).tolist()
    min_gain, dark_level = rng.uniform(0, 0.7) ** 2, sample_log_uniform(rng, 10, 300)
    std = sigma * ((clean.clip(0) + dark_level) / (100 + dark_level)) ** rng.uniform(-0.6, 0.3)
    sharpening, saturation = rng.uniform(1, 2), rng.uniform(1, 2.5)
    quality, subsampling = int(rng.integers(75, 100)), int(rng.integers(3))
    blur = functools.partial(_blur, truncate=2.5)

    def expose() -> Array:
        noise = std * sample_white_noise(clean.shape, rng)
        noise = _scale_saturation(demosaic(noise, True), saturation) if clean.ndim == 3 else blur(noise, grey_blur)
        image = np.atleast_3d(clean + noise)
        luminance, luminance_noise = _average_channels(image), _average_channels(np.atleast_3d(noise))
        result, chrominance = np.zeros_like(luminance), image - luminance
        for scale, threshold in enumerate(thresholds):
            coarse, coarse_noise = (blur(x, 0.9 * 2**scale) for x in (luminance, luminance_noise))
            energy = blur((luminance - coarse) ** 2, 2**scale)
            noise_energy = threshold**2 * np.mean((luminance_noise - coarse_noise) ** 2)
            gain = min_gain + (1 - min_gain) * energy / (energy + noise_energy)
            result += gain * (luminance - coarse) * sharpening ** (scale < 2)
            luminance, luminance_noise = coarse, coarse_noise
        if clean.ndim == 3:  # Chrominance is smoothed less near edges, where it would bleed.
            narrow, wide = blur(chrominance, 0.5 + chrominance_blur / 4), blur(chrominance, chrominance_blur)
            result = result + wide + gain**2 * (narrow - wide)
        return compress_jpeg((result + luminance).reshape(clean.shape), quality, subsampling)

    return expose


def make_edge_preserving_exposure(clean: Array, sigma: float, rng: Rng) -> Exposure:
    """A camera whose guided filter flattens plain regions, and passes coarse noise and all noise around detail."""
    width, threshold = rng.uniform(0.8, 2.5), sigma * sample_log_uniform(rng, 0.4, 2)
    grain_width, chrominance_blur = rng.uniform(0.4, 1.1), sample_log_uniform(rng, 1, 5)
    std = sigma * ((clean.clip(0) + 30) / 130) ** rng.uniform(-0.5, 0.3)
    sharpening, quality = (rng.uniform(0.8, 2), rng.uniform(0, 1.2)), int(rng.integers(85, 99))
    blur = functools.partial(_blur, truncate=2.5)

    def expose() -> Array:
        noise = blur(sample_white_noise(clean.shape, rng), grain_width)
        image = np.atleast_3d(clean + std * noise / math.sqrt(noise.std()))
        luminance = _average_channels(image)
        mean = blur(luminance, width)
        variance = blur((luminance - mean) ** 2, width)
        filtered = _sharpen(mean + (luminance - mean) * variance / (variance + threshold**2), *sharpening)
        return compress_jpeg((filtered + blur(image - luminance, chrominance_blur)).reshape(clean.shape), quality)

    return expose


def _average_exposures(expose: Exposure) -> TrainingPair:
    """The camera's own filter is not linear, so the target is the mean of further exposures."""
    return TrainingPair(expose(), np.mean([expose() for _ in range(6)], 0), clip=UINT8_RANGE)


def simulate_denoising_camera(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    return _average_exposures(make_denoising_exposure(clean, sigma, rng))


def simulate_edge_preserving_camera(clean: Array, sigma: float, rng: Rng) -> TrainingPair:
    return _average_exposures(make_edge_preserving_exposure(clean, sigma, rng))
