# solo-learn's BYOL under the GUESS paper's protocol, with its own CIFAR heads.
defaults:
  - scale: paper
  - _self_

name: byol
method: byol
method_kwargs:
  proj_hidden_dim: 4096
  proj_output_dim: 256
  pred_hidden_dim: 4096
momentum:
  base_tau: 0.99
  final_tau: 1.0
