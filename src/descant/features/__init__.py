"""Filterbanks and augmentation, batched on the training device."""
