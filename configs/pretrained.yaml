# For a backbone with timm's weights, which the other recipes' losses would wear away.
defaults:
  - distil
  - _self_

name: pretrained
backbone:
  pretrained: true
