"""Clean images and volumes: photographs, microscopy, and generated content. Intensities are in about 0..255."""
