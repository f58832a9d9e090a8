format: 1
task: recognition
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
