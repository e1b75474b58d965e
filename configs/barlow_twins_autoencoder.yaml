# Barlow Twins drawn to a pretrained autoencoder's correlations.
defaults:
  - barlow_twins
  - _self_

name: barlow_twins_autoencoder
method: barlow_twins_autoencoder
method_kwargs:
  ae_pretrain_epochs: null  # the paper's 500, or half of fewer max_epochs
