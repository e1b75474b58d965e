# The opponent of guess_plus_cpu.yaml: all of it but the decoder, for the same training time.
defaults:
  - scale: cpu
  - _self_
  - override augmentations: four_views

name: barlow_twins_tuned_cpu
method: barlow_twins_tuned
method_kwargs:
  proj_output_dim: 256
optimizer:
  batch_size: 64
  lr: 1.2e-2  # per 256 images, so 3e-3 at this batch size
scheduler:
  name: warmup_cosine
  warmup_epochs: 0.05
max_epochs: 2
