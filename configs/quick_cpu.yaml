# The best features that we can learn from scratch in minutes on a CPU (benchmarks/recipes.md).
defaults:
  - scale: cpu
  - _self_
  - override augmentations: small_crops

name: quick_cpu
method: guess_plus
backbone:
  name: textured
data:
  epoch_size: 40_000  # So it takes as many steps on few images as on many.
  square: auto
method_kwargs:
  proj_output_dim: 256
optimizer:
  name: muon
  batch_size: 64
  lr: 1.2e-2  # per 256 images, so 3e-3 at this batch size
scheduler:
  name: warmup_cosine
  warmup_epochs: 0.05
max_epochs: 3
