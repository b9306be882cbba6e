"""Building programs."""

from unittest.mock import Mock

from tuner.device.builds.programs import binary_of


def test_a_binary_is_read_once_its_kernels_exist():
    built = Mock(devices=["device"], binaries=[b"unfinished"])
    built.all_kernels.side_effect = lambda: setattr(built, "binaries", [b"finished"])
    assert binary_of(built, "device") == b"finished"
