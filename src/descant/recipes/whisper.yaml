# Fine-tuning Whisper (Radford et al., 2023), given as --init. The network and the tokens come from that model.
# Aims at: no published figure, as OpenAI published no recipe for fine-tuning. docs/results.md has what it reaches.
# Departures:
# - It trains without timestamps, earlier text as a prompt, or a loss on the language.
# - The rate suits the tiny and base models. For medium and large, set optimiser.lr=0.000005.
starts_from: openai/whisper-tiny
model:
  encoder: whisper
  attention_decoder: whisper
loss:
  transducer: 0
  attention: 1.0
  label_smoothing: 0
search:
  method: greedy
  # The model learns from the transcripts which signs to write.
  suppress_tokens: false
augment:
  time_warp: 0
  time_mask_frames: 15
  time_mask_share: 0.1
  mask_probability: 0.5
train:
  epochs: 3
  log_every: 10
batch:
  # Every row counts as a whole window of 30 s.
  seconds: 60
  per_step: 4
  max_duration: 30
  max_shapes: 4
optimiser:
  method: adamw
  lr: 0.00004
  betas: [0.9, 0.98]
  weight_decay: 0.01
  max_norm: 1.0
schedule:
  shape: cosine
  warmup_share: 0.1
average:
  share: 0
