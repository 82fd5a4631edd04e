"""Recurrences and convolution. Each is one function, with a form for each kind of device."""

from episodic_rl.kernels.backend import Backend
from episodic_rl.kernels.convolution import convolve
from episodic_rl.kernels.gated import gated_scan
from episodic_rl.kernels.linear import linear_scan

__all__ = ["Backend", "convolve", "gated_scan", "linear_scan"]
