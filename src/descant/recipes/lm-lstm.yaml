# An LSTM language model over a recogniser's tokens, which text.tokenizer names. It trains on text alone.
# Aims at: no published figure. docs/results.md has what it reaches.
# Departures: the amount of text chooses the network's size, and the largest is smaller than icefall's recurrent model.
task: language_model
train:
  epochs: 40
  max_steps: 300000
  hold_out: 0.1
  early_stop: 6
  keep_best: true
batch:
  tokens: 2000
  per_step: 4
loader:
  workers: 1
optimiser:
  method: adamw
  lr: 0.003
  betas: [0.9, 0.98]
  weight_decay: 0.1
  max_norm: 1.0
schedule:
  shape: cosine
  warmup_share: 0.02
average:
  share: 0
with_init:
  train: {epochs: 10, max_steps: 300000}
  optimiser: {lr: 0.001}
  # With other tokens the model would no longer suit its recogniser.
  finetune: {vocabulary: same}
