import numpy as np
import pytest
from PIL import Image
from scipy import ndimage


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Smooth random images, in each format of the real training data."""
    directory, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for name in (
        "photo/a.webp",
        "photo/b.webp",
        "photo/c.jpg",
        "photo/grey.jpg",
        "microscopy/a.png",
        "microscopy/b.png",
    ):
        field = ndimage.gaussian_filter(rng.normal(size=(176, 192, 3)), (2, 2, 0))
        pixels = np.uint8(128 + 100 * np.tanh(8 * field))
        if name.startswith("microscopy"):
            pixels = 16 * np.uint16(pixels[..., 0])
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels[..., 0] if "grey" in name else pixels).save(directory / name)
    return directory
