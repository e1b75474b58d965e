# GUESS+ on the narrow backbone, for minutes on a CPU.
defaults:
  - barlow_twins_tuned_cpu
  - _self_

name: guess_plus_cpu
method: guess_plus
limit_train_batches: 0.95  # Pays for the decoder, so that it takes about its opponent's time.
