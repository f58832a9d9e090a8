# For a CPU and under an hour of speech.
# Aims at: no published figure, as it follows no published recipe. docs/results.md has what it reaches.
model:
  encoder: recurrent
  recurrent: {front: strided, front_channels: [16, 32], layers: 3, dim: 96, residual: true, dropout: 0.2}
  speller: {dim: 128, layers: 1, attention: location, attention_dim: 48, location_kernel: 31, dropout: 0.15}
text:
  units: char
loss:
  transducer: 0
  ctc: 0.5
  attention: 0.5
  teacher_forcing: 0.95
  teacher_forcing_ramp: 1.0
search:
  beam: 8
  ctc_weight: 0.4
augment:
  speeds: [0.85, 0.925, 1.0, 1.075, 1.15]
  # A small corpus is trimmed alike throughout, and never shows what is not speech.
  margin_probability: 0.4
  noise_rows: 0.1
  masks_after: 0.12
  time_warp: 20
  time_mask_frames: 15
  time_mask_share: 0.2
  frequency_mask_bins: 20
train:
  max_steps: 2800
  validate_every: 400
batch:
  seconds: 20
  per_step: 2
loader:
  workers: 1
  cache_mb: 512
optimiser:
  method: adamw
  lr: 0.003
  betas: [0.9, 0.98]
  weight_decay: 0.1
schedule:
  shape: cosine
  warmup_steps: 100
average:
  share: 0.25
  every: 5
checkpoint:
  every_steps: 200
with_init:
  train: {max_steps: 600, validate_every: 200}
  optimiser: {lr: 0.0015}
  schedule: {warmup_steps: 30}
  augment: {masks_after: 0}
