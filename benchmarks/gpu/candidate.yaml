# What the candidates for quick_gpu.yaml share: quick_cpu.yaml's method on a ResNet-18.
defaults:
  - scale: paper
  - _self_
  - override augmentations: small_crops

name: candidate
method: guess_plus
method_kwargs:
  proj_output_dim: 256
optimizer:
  name: muon
  batch_size: 256
  lr: 3.0e-3
scheduler:
  name: warmup_cosine
  warmup_epochs: 0.05
