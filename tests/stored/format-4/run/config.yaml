max_epochs: 0
max_steps: -1
limit_train_batches: null
limit_val_batches: null
accumulate_grad_batches: 1
gradient_clip_val: null
num_sanity_val_steps: 0
log_every_n_steps: 50
deterministic: null
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: null
sync_batchnorm: null
performance:
  disable_channel_last: false
  compile: null
  cuda_graphs: false
  keep_freed_memory: true
wandb:
  enabled: false
  project: guess-solo
  entity: null
  group: null
  row: null
  offline: false
enable_progress_bar: null
format_version: 4
name: run
method: descriptors
seed: 5
method_kwargs: {}
backbone:
  name: test_vit
  stem: standard
  kwargs:
    embed_dim: 8
    depth: 4
  pretrained: true
  weights: /project/test_vit.safetensors
  checkpoint: null
data:
  dataset: custom
  train_path: /project/wide
  val_path: null
  literal: false
  path_column: null
  label_column: null
  image_root: null
  val_fraction: null
  set_aside: []
  format: image_folder
  no_labels: true
  fraction: -1
  num_workers: 4
  pipeline: auto
  unreadable: auto
  epoch_size: null
  channels: 3
  bands: null
  file_checks: all
  framing: whole
  square: null
  orbits: null
  affine:
    size: 16
    degrees: 45.0
    translate: 0.15
    scale:
    - 0.7
    - 1.2
    shear: 15.0
  max_orbits: null
  class_orbits: false
augmentations:
- crop_size: 160
  num_crops: 1
  rrc:
    enabled: true
    crop_min_scale: 0.5
    crop_max_scale: 1.0
  rand_augment:
    prob: 0.0
    num_ops: 2
    magnitude: 9
  color_jitter:
    prob: 0.0
    brightness: 0.0
    contrast: 0.0
    saturation: 0.0
    hue: 0.0
  grayscale:
    prob: 0.0
  gaussian_blur:
    prob: 0.0
  solarization:
    prob: 0.0
  equalization:
    prob: 0.0
  horizontal_flip:
    prob: 0.0
  mean:
  - 0.5
  - 0.5
  - 0.5
  std:
  - 0.5
  - 0.5
  - 0.5
optimizer:
  name: adamw
  batch_size: 64
  lr: 0.004
  classifier_lr: 0.004
  weight_decay: 0.01
  exclude_bias_n_norm_wd: false
  kwargs: {}
scheduler:
  name: warmup_cosine
  warmup_fraction: 0.02
  initial_lr: 0.15
  initial_epochs: 20
  ae_initial_lr: 0.1
  ae_initial_epochs: 10
  warmup_epochs: 0.5
  warmup_start_lr: 3.0e-05
  min_lr: 0.0
  interval: step
  lr_decay_steps: null
momentum:
  base_tau: 0.99
  final_tau: 1.0
  classifier: false
teacher:
  networks: []
  provenance: []
  size: null
  view: whole
  joined: false
  student_share: 0.4
ensemble:
  size: 1
  shared_views: false
evaluation:
  classifier: auto
  precision: 32-true
  probe_epochs: 500
  knn_k: 5
  shots: []
  affine: false
benchmark: null
check_val_every_n_epoch: null
checkpoint:
  enabled: true
  dir: /project
  frequency: null
  keep_prev: false
  snapshots: 3
auto_resume:
  enabled: true
  max_hours: null
resume_from_checkpoint: null
knn_eval:
  enabled: false
auto_umap:
  enabled: false
