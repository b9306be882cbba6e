"""MediaPipe's operators on landmarks, which LiteRT lacks, beside their definitions in NumPy and SciPy."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from scipy.ndimage import map_coordinates

from tests.tflite.files import File, Value, assert_agree, random, results
from tuner import InputError, Session

SIZE = {"output_width": 5, "output_height": 4}
CROP = {"left_rotation_idx": 1, "right_rotation_idx": 4, "subset_idxs": [0, 2, 3, 5], "target_rotation_radians": 0.4}
CROP |= {"scale_x": 1.5, "scale_y": 1.25, **SIZE}


def cropping(path, crop):
    file = File()
    landmarks, image = file.input(Value((1, 6, 3))), file.input(Value((1, 9, 8, 2)))
    matrix = file.add("Landmarks2TransformMatrix", [landmarks], options=flexbuffers.Dumps(crop))
    cropped = file.add("TransformTensorBilinear", [image, matrix], options=flexbuffers.Dumps(SIZE))
    return file.save(path / "m.tflite", [matrix, cropped, file.add("TransformLandmarks", [landmarks, matrix])])


def test_a_crop_around_landmarks(tmp_path):
    landmarks, image = random((1, 6, 3)) + 4, random((1, 9, 8, 2))
    points = landmarks[0, :, 0].astype(float) + 1j * landmarks[0, :, 1]
    turn = np.exp(1j * (np.angle(points[4] - points[1]) - 0.4))
    level = points[CROP["subset_idxs"]] / turn
    centre = (level.real.min() + level.real.max() + 1j * (level.imag.min() + level.imag.max())) / 2

    def moved(x, y):
        return turn * (
            centre + (x / 5 - 0.5) * 1.5 * np.ptp(level.real) + 1j * (y / 4 - 0.5) * 1.25 * np.ptp(level.imag)
        )

    columns = np.array([moved(1, 0) - moved(0, 0), moved(0, 1) - moved(0, 0), 0, moved(0, 0)])
    places = moved(*np.meshgrid(np.arange(5) + 0.5, np.arange(4) + 0.5)) - 0.5 - 0.5j
    cropped = np.stack(
        [map_coordinates(plane, [places.imag, places.real], order=1) for plane in image[0].transpose(2, 0, 1)], 2
    )
    assert 0.1 < np.mean(cropped == 0) < 0.9
    new = moved(points.real, points.imag)
    wanted = [
        [columns.real, columns.imag, *np.eye(4)[2:]],
        cropped,
        np.stack([new.real, new.imag, landmarks[0, :, 2]], 1),
    ]
    found = results(cropping(tmp_path, CROP), {"t0": landmarks, "t1": image})
    assert_agree(found, {name: np.float32([values]) for name, values in zip(("t2", "t3", "t4"), wanted, strict=True)})


def test_an_option_of_the_first_version_is_refused(tmp_path):
    with pytest.raises(InputError, match="option bbox_size_multiplier is not supported"):
        Session(cropping(tmp_path, CROP | {"bbox_size_multiplier": 2.0}))
