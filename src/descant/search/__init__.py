"""Searches for the best transcript, batched on the device."""
