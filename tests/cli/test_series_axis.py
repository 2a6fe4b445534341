"""`--series-axis`, and the axes of files that become the series axis by default."""

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from support.command_line import capture_error, make_noisy_image, run_restore

import hsa

FRAMES = make_noisy_image((6, 24, 32), "f4")


def write_hdf5(name, leading_name):
    with h5py.File(name, "w") as file:
        dataset = file.create_dataset("image", data=FRAMES)
        for dimension, label in zip(dataset.dims, (leading_name, "y", "x"), strict=True):
            dimension.label = label


WRITERS = {
    "time.tif": lambda name: tifffile.imwrite(name, FRAMES, imagej=True, metadata={"axes": "TYX"}),
    "channels.tif": lambda name: tifffile.imwrite(name, FRAMES, imagej=True, metadata={"axes": "CYX"}),
    "spectral.fits": lambda name: fits.writeto(name, FRAMES, fits.Header({"CTYPE3": "WAVE"})),
    "diffusion.nii": lambda name: nibabel.save(nibabel.Nifti1Image(FRAMES.T.reshape(8, 4, 24, 6), np.eye(4)), name),
    "bands.h5": lambda name: write_hdf5(name, "wavelength"),
    "channels.h5": lambda name: write_hdf5(name, "channel"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_stated_time_and_spectral_axes_are_series_by_default(name, capsys):
    WRITERS[name](name)
    assert run_restore(f"{name} -o default_{name} --sigma 10") == 0
    assert ("1 series of 6 frames" in capsys.readouterr().out) != name.startswith("channels")
    assert run_restore(f"{name} -o none_{name} --sigma 10 --series-axis none") == 0
    assert "6 separate images" in capsys.readouterr().out


def test_the_flag_gives_the_result_of_the_call(capsys):
    np.save("in.npy", FRAMES)
    assert run_restore("in.npy -o out.npy --series-axis 0") == 0
    assert np.array_equal(np.load("out.npy"), hsa.restore(FRAMES, series_axis=0, prior="pairs", effort=0.2))
    assert "--series-axis" in capture_error("in.npy -o blurred.npy --series-axis 0 --psf gaussian:1", capsys)
