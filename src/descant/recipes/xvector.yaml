# SpeechBrain's VoxCeleb x-vector, of 4.2 M parameters, and its step of 1,280 crops. Score it with `evaluate --plda`.
# Aims at: EER 3.23% on VoxCeleb1-O (veri_test2.txt) with PLDA, trained on VoxCeleb 1 and 2.
# Departures:
# - Crops have three speeds, and a speaker at another speed counts as another speaker. For one speed: augment.speeds=1.0.
# - SpeechBrain's step has 256 crops, each clean and in four augmented copies, so its 20 epochs are 100 here.
#   Here all 1,280 crops differ, and each draws its own augmentation, as in ecapa.
# - Noise and rooms are mixed in only if augment.noise and augment.rir name some.
# - After a short warm-up, the rate falls from 1e-3 to 1e-4 along a cosine. SpeechBrain's falls linearly, by epoch.
# - The model is the mean over the last tenth of the run. Validation scores by cosine, not by PLDA.
# - BatchNorm sees one micro-batch, weight decay leaves out vectors, and it trains in bf16.
# - No random noise is added to the pooled mean.
# - PLDA is fitted on whole recordings with a scaling factor of 1. SpeechBrain uses segments, and --plda-scale 0.05.
extends: ecapa
model:
  encoder: xvector
  classifier: softmax
features:
  mel_bins: 24
train:
  epochs: 100
batch:
  seconds: 960
  per_step: 4
schedule:
  warmup_share: 0.01
  final: 0.1
