# Fine-tuning on labels. `guess-solo transfer --task classification` fills in the rest.
defaults:
  - pretrained
  - _self_

name: finetune
method: finetune
teacher:
  networks: []
optimizer:
  lr: 2.0e-3
  classifier_lr: 2.0e-2
evaluation:
  classifier: auto
