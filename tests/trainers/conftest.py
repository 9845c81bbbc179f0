"""The trainers run on the CPU, and their models queue work of known power on a simulated card, in simulated time."""

from tests.meter.conftest import driver, new_card  # noqa: F401
