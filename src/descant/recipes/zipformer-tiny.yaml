# For a CPU and under an hour of speech.
# Aims at: no published figure, as it follows no published recipe. docs/results.md has what it reaches.
model:
  downsampling: [1, 2, 4, 2]
  layers: [1, 1, 1, 1]
  dims: [96, 96, 96, 96]
  unmasked_dims: [96, 96, 96, 96]
  feedforward_dims: [288, 288, 288, 288]
  heads: [4, 4, 4, 4]
  kernels: [31, 31, 15, 31]
  query_head_dim: 16
  pos_dim: 24
  front_channels: [8, 16, 32]
  decoder_dim: 96
  joiner_dim: 96
  # If it is causal: a small corpus has no digital silence, in which the model would otherwise imagine words.
  tail_frames: 16
text:
  units: char
loss:
  lattice: modified
  # On little data the CTC head finds the alignment long before the transducer would.
  ctc: 1.0
  warmup_steps: 200
clock:
  # Past the heavy early noise, which a short run never recovers from.
  start: 20000
augment:
  speeds: [0.85, 0.925, 1.0, 1.075, 1.15]
  # A small corpus is trimmed alike throughout, and never shows what is not speech.
  margin_probability: 0.4
  noise_rows: 0.1
  # Short masks, which leave short words audible, and none until the alignment has been found.
  masks_after: 0.12
  time_warp: 20
  time_mask_frames: 15
  time_mask_share: 0.25
  frequency_mask_bins: 20
train:
  max_steps: 3000
  validate_every: 400
batch:
  seconds: 20
  per_step: 2
loader:
  workers: 1
  cache_mb: 512
optimiser:
  lr: 0.035
schedule:
  warmup_steps: 100
  decay_epochs: 30
  cooldown: 0.4
average:
  share: 0.25
  every: 5
checkpoint:
  every_steps: 200
with_init:
  train: {max_steps: 1000, validate_every: 250}
  optimiser: {lr: 0.03}
  schedule: {warmup_steps: 30}
  loss: {warmup_steps: 50}
  augment: {masks_after: 0.3}
