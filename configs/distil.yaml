# A ResNet-18 learns DINOv2's features of CIFAR-10, from scratch and without labels.
defaults:
  - scale: paper
  - _self_
  - override augmentations: mild

name: distil
method: distil
teacher:
  networks: [vit_small_patch14_dinov2.lvd142m]
  size: 112
optimizer:
  name: adamw
  batch_size: 64
  lr: 4.0e-3  # per 256 images, so 1e-3 at this batch size
  classifier_lr: 4.0e-3
  weight_decay: 0.01
scheduler:
  name: warmup_cosine
  warmup_epochs: 0.5
checkpoint:
  snapshots: 3
evaluation:
  classifier: logistic
max_epochs: 10
