"""An earlier path of `episodic_rl.learning.on_device`."""

from episodic_rl.learning.device_training import DeviceRun
from episodic_rl.learning.on_device import train_on_device

__all__ = ["DeviceRun", "train_on_device"]
