# `group` is a file of configs/scale/, and `epochs` the share of the paper's epochs, rounded up.
# `datasets` stand in for the paper's, and `transfer` for its pretraining and target data.
# `rates` are effective ones, by method. They apply where neither row nor recipe sets its own.
# `detection` is the data of a table's detection columns. Without it, they are left out.
smoke:
  group: cpu
  epochs: 0.004
  datasets: [digits]
  transfer: {datasets: [digits], targets: [digits]}
  batch_size: 64
  projector: 64
  detection: generated
  rates: {default: 3.0e-3}
  set: [backbone.kwargs.width=8, data.num_workers=0, data.epoch_size=null, check_val_every_n_epoch=1]
  methods:
    simclr: [method_kwargs.proj_hidden_dim=64, method_kwargs.proj_output_dim=32]
    byol: [method_kwargs.proj_hidden_dim=128, method_kwargs.proj_output_dim=32,
           method_kwargs.pred_hidden_dim=128]
    swav: [method_kwargs.proj_hidden_dim=64, method_kwargs.proj_output_dim=32,
           method_kwargs.num_prototypes=30]
    simsiam: [method_kwargs.proj_hidden_dim=64, method_kwargs.proj_output_dim=64,
              method_kwargs.pred_hidden_dim=16]
    wmse: [method_kwargs.proj_hidden_dim=64, method_kwargs.proj_output_dim=8,
           method_kwargs.whitening_size=32]
cpu:
  group: cpu
  epochs: 0.003
  datasets: [cifar10]
  transfer: {datasets: [cifar100], targets: [cifar10]}
  rates: {simclr: 3.0e-3, wmse: 3.0e-3, guess_e: 3.0e-3, guess_plus: 3.0e-3}
  set: [data.num_workers=0, check_val_every_n_epoch=1]
gpu:
  group: paper
  epochs: 0.1
  datasets: [cifar10, cifar100]
  transfer: {datasets: [cifar100], targets: [cifar10]}
paper:
  group: paper
  epochs: 1
  detection: real
