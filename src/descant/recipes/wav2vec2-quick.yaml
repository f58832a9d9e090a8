# For a CPU and minutes of speech. The pretrained network is frozen, and runs once for each utterance and speed.
# Aims at: no published figure, as it follows no published recipe. docs/results.md has what it reaches.
starts_from: facebook/wav2vec2-base-960h
model:
  encoder: wav2vec2
  wav2vec2:
    top: {layers: 2}
text:
  units: char
loss:
  transducer: 0
  ctc: 1.0
speed:
  cache_mb: 4000
augment:
  speeds: [0.85, 0.925, 1.0, 1.075, 1.15]
  time_warp: 0
  time_mask_frames: 5
finetune:
  freeze: [encoder]
train:
  max_steps: 1000
  validate_every: 500
batch:
  seconds: 12
  per_step: 2
loader:
  workers: 1
  cache_mb: 512
optimiser:
  method: adamw
  lr: 0.001
  weight_decay: 0.1
schedule:
  shape: cosine
  warmup_steps: 50
  final: 0.3
average:
  share: 0.5
  every: 10
checkpoint:
  keep: 1
