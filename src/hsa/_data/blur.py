"""FFT convolution with a psf, on an image that is padded by the psf's radius."""

import itertools

import numpy as np

from hsa._base.checks import Array
from hsa._base.filters import compute_rfft_frequencies
from hsa._data.psf import compute_effective_areas

SMOOTH_LENGTHS = 2**3 * 3**3 * 5**2  # the transform is quick at a power of 2 times a divisor of this


def _find_fast_fft_length(min_length: int) -> int:
    return next(n for n in itertools.count(min_length) if SMOOTH_LENGTHS % (n // (n & -n)) == 0)


class Blur:
    """Arrays are in the canonical layout. The convolution is circular, but the padding keeps that from the image."""

    def __init__(self, psf: Array, image: Array) -> None:
        """`psf` is normalised, and broadcasts along channels and frames. Of `image`, only shape and dtype are read."""
        lengths, sides = image.shape[2:], psf.shape[2:]
        self.padded_shape = tuple(_find_fast_fft_length(n + side - 1) for n, side in zip(lengths, sides, strict=True))
        self._margins = [((m - n) // 2, (m - n + 1) // 2) for n, m in zip(lengths, self.padded_shape, strict=True)]
        self.image_index = (slice(None),) * 2 + tuple(slice(m, -end or None) for m, end in self._margins)
        self.axes = tuple(range(-len(sides), 0))
        self.area = compute_effective_areas(psf, len(sides)).astype(image.dtype)
        kernel: Array = np.zeros(psf.shape[:2] + self.padded_shape)
        kernel[:, :, *(slice(side) for side in sides)] = psf
        kernel = np.roll(kernel, [-(side // 2) for side in sides], self.axes)
        self.transfer = np.fft.rfftn(kernel, axes=self.axes).astype(np.result_type(image.dtype, np.complex64))

    @property
    def frequencies(self) -> tuple[Array, ...]:
        """The frequencies of `forward_fft` along each axis, in cycles per pixel."""
        return compute_rfft_frequencies(self.padded_shape)

    def forward_fft(self, padded: Array) -> Array:
        # Any other norm takes float32 through float64.
        return np.fft.rfftn(padded, axes=self.axes, norm="ortho").astype(self.transfer.dtype, copy=False)

    def inverse_fft(self, spectrum: Array) -> Array:
        return np.fft.irfftn(spectrum, self.padded_shape, self.axes, "ortho")

    def pad_edges(self, image: Array) -> Array:
        """Return `image` padded with its edge values. An axis of length 1 still broadcasts."""
        margins = [m if n > 1 else (0, 0) for m, n in zip(self._margins, image.shape[2:], strict=True)]
        return np.pad(image, [(0, 0), (0, 0), *margins], "edge")

    def pad_zeros(self, image: Array) -> Array:
        """Return `image` padded with zeros."""
        padded = np.zeros(image.shape[:2] + self.padded_shape, image.dtype)
        padded[self.image_index] = image
        return padded

    def __call__(self, padded: Array) -> Array:
        """Return the blurred `padded` image, cropped to the data's shape."""
        return self.inverse_fft(self.transfer * self.forward_fft(padded))[self.image_index]

    def apply_adjoint(self, image: Array) -> Array:
        """Return the correlation of `image` with the psf, over the padded shape."""
        return self.inverse_fft(self.transfer.conj() * self.forward_fft(self.pad_zeros(image)))
