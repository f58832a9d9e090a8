# Commit c2e15de trained this on write_corpus(folder, "train", 30), without --dev, and paused it after step 2.
extends: zipformer-tiny
model: {downsampling: [1], layers: [1], dims: [8], unmasked_dims: [8], feedforward_dims: [8], heads: [1], kernels: [3],
        query_head_dim: 4, pos_dim: 4, value_head_dim: 4, front_channels: [2, 2, 2], decoder_dim: 8, joiner_dim: 8}
features: {mel_bins: 16}
augment: {frequency_mask_bins: 4}
train: {max_steps: 4, exact: true, log_every: 1}
batch: {seconds: 2, per_step: 1}
