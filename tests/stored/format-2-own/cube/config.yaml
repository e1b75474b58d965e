max_epochs: 1
max_steps: -1
limit_train_batches: null
limit_val_batches: null
accumulate_grad_batches: 1
gradient_clip_val: null
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
log_every_n_steps: 50
deterministic: null
benchmark: null
accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
sync_batchnorm: null
performance:
  disable_channel_last: false
  compile: false
  keep_freed_memory: true
wandb:
  enabled: false
  project: guess-solo
  entity: null
  group: null
  offline: false
enable_progress_bar: null
format_version: 2
name: cube
method: barlow_twins
seed: 5
method_kwargs:
  proj_hidden_dim: 8
  proj_output_dim: 8
  lamb: 0.005
  scale_loss: 1.0
backbone:
  name: narrow
  stem: small
  kwargs:
    width: 2
  pretrained: false
  weights: null
  checkpoint: null
data:
  dataset: custom
  train_path: /project/tiffs/cube
  val_path: null
  literal: false
  val_fraction: null
  format: image_folder
  no_labels: false
  fraction: -1
  num_workers: 0
  pipeline: auto
  unreadable: skip
  epoch_size: null
  channels: 12
  bands:
    count: 12
    pick:
    - 0
    - 1
    - 2
    - 3
    - 4
    - 5
    - 6
    - 7
    - 8
    - 9
    - 10
    - 11
    ranges:
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3488.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3488.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    - - 320.0
      - 3504.0
    rgb: false
    mean:
    - 0.214713
    - 0.213581
    - 0.210924
    - 0.210604
    - 0.211187
    - 0.211965
    - 0.207823
    - 0.211467
    - 0.209741
    - 0.208582
    - 0.210493
    - 0.212501
    std:
    - 0.272685
    - 0.273347
    - 0.272486
    - 0.269493
    - 0.270973
    - 0.273362
    - 0.267678
    - 0.269486
    - 0.271062
    - 0.271225
    - 0.268352
    - 0.26751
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
- crop_size: 12
  num_crops: 2
  rrc:
    enabled: true
    crop_min_scale: 0.2
    crop_max_scale: 1.0
  rand_augment:
    prob: 0.0
    num_ops: 2
    magnitude: 9
  color_jitter:
    prob: 0.8
    brightness: 0.4
    contrast: 0.4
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
    prob: 0.5
  mean:
  - 0.214713
  - 0.213581
  - 0.210924
  - 0.210604
  - 0.211187
  - 0.211965
  - 0.207823
  - 0.211467
  - 0.209741
  - 0.208582
  - 0.210493
  - 0.212501
  std:
  - 0.272685
  - 0.273347
  - 0.272486
  - 0.269493
  - 0.270973
  - 0.273362
  - 0.267678
  - 0.269486
  - 0.271062
  - 0.271225
  - 0.268352
  - 0.26751
optimizer:
  name: sgd
  batch_size: 16
  lr: 0.001
  classifier_lr: 0.001
  weight_decay: 1.0e-06
  exclude_bias_n_norm_wd: false
  kwargs: {}
scheduler:
  name: warmup_constant
  warmup_fraction: 0.02
  initial_lr: 0.15
  initial_epochs: 20
  ae_initial_lr: 0.1
  ae_initial_epochs: 10
  warmup_epochs: 10.0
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
  size: null
  view: whole
  joined: false
  student_share: 0.4
ensemble:
  size: 1
  shared_views: false
evaluation:
  classifier: probe
  precision: 32-true
  probe_epochs: 20
  knn_k: 5
  shots: []
  affine: false
checkpoint:
  enabled: true
  dir: /project
  frequency: 1
  keep_prev: false
  snapshots: 0
auto_resume:
  enabled: true
  max_hours: null
resume_from_checkpoint: null
knn_eval:
  enabled: false
auto_umap:
  enabled: false
