"""Zipformers for tests: the reference model with icefall's weights, and a small one that needs no files."""

import json

import numpy as np
import torch
from safetensors.torch import load_file

from descant.controls import Controls
from descant.models.recogniser import ModelSettings, Recogniser
from descant.models.zipformer.edits import GradientEdit
from descant.models.zipformer.noise import Noise

ICEFALL_OPTIONS = {
    "downsampling": "downsampling_factor",
    "layers": "num_encoder_layers",
    "dims": "encoder_dim",
    "unmasked_dims": "encoder_unmasked_dim",
    "feedforward_dims": "feedforward_dim",
    "heads": "num_heads",
    "kernels": "cnn_module_kernel",
}
SMALL = {
    "downsampling": (1, 3, 2),
    "layers": (1, 2, 1),
    "dims": (12, 20, 16),
    "unmasked_dims": (12, 13, 12),
    "feedforward_dims": (16, 24, 20),
    "heads": (2, 3, 2),
    "kernels": (7, 5, 3),
    "query_head_dim": 6,
    "value_head_dim": 3,
    "pos_head_dim": 2,
    "pos_dim": 8,
    "front_channels": (3, 4, 8),
    "decoder_dim": 12,
    "joiner_dim": 10,
}


def reference_tensors(shared, name):
    return load_file(shared / "reference/zipformer" / f"{name}.safetensors")


def reference_json(shared, name):
    return json.loads((shared / "reference/zipformer" / f"{name}.json").read_text())


def reference_model(shared):
    """The non-causal reference model, with both heads and its weights."""
    config = reference_json(shared, "offline.config")
    options = {name: ICEFALL_OPTIONS.get(name, name) for name in ModelSettings.model_fields}
    settings = ModelSettings(**{name: config[option] for name, option in options.items() if option in config})
    model = Recogniser(settings, feature_dim=config["feature_dim"], vocab_size=config["vocab_size"], ctc=True)
    model.load_state_dict(reference_tensors(shared, "offline.weights"))
    return model.eval()


def small_model(**changes):
    """A seeded model for 20 bins and 11 tokens, moved off its initial values so that every module matters."""
    torch.manual_seed(0)
    model = Recogniser(ModelSettings(**SMALL | changes), feature_dim=20, vocab_size=11, ctc=True)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def controls_with_all_edits(model, clock, *, noise, device="cpu", seed=0):
    """Controls under which every gradient edit fires."""
    values = model.control_table.draw(clock, np.random.default_rng(seed))
    for module in model.modules():
        if isinstance(module, GradientEdit):
            values[module.coin] = 1
        elif isinstance(module, Noise) and not noise:
            values[module.slot] = 0
    return Controls.on(device, values)
