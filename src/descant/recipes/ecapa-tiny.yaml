# For a CPU and a few hours of speech.
# Aims at: no published figure, as it follows no published recipe. docs/results.md has what it reaches.
extends: ecapa
expects: []
model:
  channels: [128, 128, 128, 128, 384]
  res2_groups: 4
  squeeze_dim: 32
  attention_dim: 32
features:
  # A few hours are too little to learn a voice from what is left once its long-term spectrum is gone.
  remove_mean: overall
augment:
  # Few speakers are the limit, and each speed makes more of them.
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]
  noise_probability: 0.5
  notch_probability: 0.3
train:
  max_steps: 1000
  validate_every: 250
batch:
  crop_seconds: 1.5
  seconds: 48
loader:
  workers: 1
  cache_mb: 768
optimiser:
  method: adamw
  lr: 0.003
  weight_decay: 0.1
schedule:
  warmup_share: 0.1
average:
  share: 0.25
  every: 5
checkpoint:
  every_steps: 250
with_init:
  train: {max_steps: 500}
  optimiser: {lr: 0.001}
