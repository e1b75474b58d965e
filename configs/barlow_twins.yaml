# solo-learn's Barlow Twins under the GUESS paper's protocol, with GUESS's projector.
defaults:
  - scale: paper
  - _self_

name: barlow_twins
method: barlow_twins
method_kwargs:
  lamb: 0.005
  scale_loss: 1.0
