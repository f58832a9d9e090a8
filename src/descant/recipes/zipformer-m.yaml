# The published LibriSpeech recipe (Yao et al., 2024): 65.5 M parameters. Settings not named here default to it.
# Its epoch holds every utterance at three speeds, and descant's at one, so its 30 epochs are 90 here.
train:
  epochs: 90
batch:
  seconds: 1000
  per_step: 4
  min_duration: 1.0
  # icefall drops what is over 20 s. Here the memory that a long utterance needs is tried before the first step.
  max_duration: 30
# A tenth of the rate, as icefall fine-tunes, and none of the heavy early noise.
with_init:
  train: {epochs: 30}
  optimiser: {lr: 0.0045}
  schedule: {warmup_share: 0.05, decay_epochs: 300, cooldown: 0.3}
  loss: {warmup_steps: 200}
  clock: {start: 100000}
  average: {every: 10}
