# For a CPU and a few hours of speech.
# Aims at: no published figure, as it follows no published recipe. docs/results.md has what it reaches.
extends: ecapa
expects: []
model:
  channels: [128, 128, 128, 128, 384]
  res2_groups: 4
  squeeze_dim: 32
  attention_dim: 32
  whitening: true
features:
  # A few hours are too little to do without the long-term spectrum, but that also depends on the microphone.
  remove_mean: both
augment:
  # Few speakers are the limit, and each speed makes more of them.
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]
  # Where a speaker has one session, the channel would otherwise give the speaker away.
  simulated_channel_probability: 0.6
  simulated_room_probability: 0.2
  simulated_noise_probability: 0.3
  # Recordings of noise and rooms come on top of those, and a network this small learns little from loud noise.
  noise_probability: 0.25
  snr_db: [10, 25]
  rir_probability: 0.15
  notch_probability: 0
loss:
  margin: 0.15
train:
  max_steps: 2000
  validate_every: 1000
  # A threshold needs enough speakers.
  hold_out: 0.08
batch:
  # Short crops are harder to learn by heart. With 64 crops of 80 frames the CPU's matrix products need no padding.
  crop_seconds: 0.79
  seconds: 51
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
