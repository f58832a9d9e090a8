task: recognition
seed: 0
train:
  epochs: null
  max_steps: 4
  stop_at: 2
  exact: true
  graphs: true
  threads: null
  precision: auto
  log_every: 1
  log_utterances: false
  validate_every: 400
  early_stop: null
  patience: 10
  stall_seconds: 300.0
  max_unreadable: 100
batch:
  seconds: 2.0
  per_step: 1
  max_shapes: 24
  min_duration: 0.1
  max_duration: 20.0
  shuffle: true
loader:
  workers: 1
  prefetch: 2
  cache_mb: 512
optimiser:
  lr: 0.035
  clipping_scale: 2.0
  clipping_period: 100
schedule:
  warmup_steps: 100
  warmup_start: 0.1
  decay_steps: 7500.0
  decay_epochs: 30.0
  cooldown: 0.4
average:
  share: 0.25
  every: 5
checkpoint:
  every_steps: 200
  every_minutes: 30.0
  keep: 3
features:
  sample_rate: 16000
  mel_bins: 16
augment:
  speeds:
  - 0.85
  - 0.925
  - 1.0
  - 1.075
  - 1.15
  noise: null
  noise_probability: 0.5
  snr_db:
  - 10.0
  - 20.0
  rir: null
  rir_probability: 0.5
  time_warp: 20
  mask_probability: 0.9
  frequency_masks: 2
  frequency_mask_bins: 4
  time_masks: 10
  time_mask_frames: 15
  time_mask_share: 0.25
  masks_after: 0.12
model:
  downsampling:
  - 1
  layers:
  - 1
  dims:
  - 8
  unmasked_dims:
  - 8
  feedforward_dims:
  - 8
  heads:
  - 1
  kernels:
  - 3
  query_head_dim: 4
  value_head_dim: 4
  pos_head_dim: 4
  pos_dim: 4
  front_channels:
  - 2
  - 2
  - 2
  balancers: true
  whiten: true
  decoder_dim: 8
  joiner_dim: 8
  context_size: 2
text:
  units: char
  vocab_size: 500
  tokenizer: null
loss:
  transducer: 1.0
  ctc: 1.0
  lattice: modified
  prune_range: 5
  lm_only_scale: 0.25
  warmup_steps: 200
clock:
  start: 20000.0
  rate: 1.0
search:
  method: beam
  beam: 4
  blank_penalty: 0.0
speed:
  fused: true
  recompute: false
