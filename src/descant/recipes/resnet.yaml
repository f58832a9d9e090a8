# SpeechBrain's VoxCeleb ResNet, of 15.4 M parameters, with the features, loss and step of 160 crops of ecapa.
# Aims at: EER 0.95% on VoxCeleb1-O (veri_test2.txt) with s-norm, and 1.05% without, trained on VoxCeleb 1 and 2.
# Departures: those of ecapa, and these.
# - Padding is masked in every layer, so an embedding does not depend on its batch. SpeechBrain masks nothing.
# - A step has eight micro-batches of 20 crops, since the activations are large. BatchNorm sees one micro-batch.
extends: ecapa
model:
  encoder: resnet
batch:
  seconds: 60
  per_step: 8
