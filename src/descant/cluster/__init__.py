"""Devices, launching, the process group and supervision."""
