# For a CPU and under an hour of speech.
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
  balancers: false
  whiten: false
text:
  units: char
loss:
  # On little data the CTC head finds the alignment long before the transducer would.
  ctc: 1.0
  warmup_steps: 200
clock:
  start: 20000
augment:
  masks_after: 0.33
train:
  max_steps: 2400
  validate_every: 200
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
average:
  share: 0.2
  every: 5
checkpoint:
  every_steps: 200
