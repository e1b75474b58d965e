title: Barlow Twins with other off-diagonal targets
parts:
  - datasets: [tiny_imagenet]
    epochs: [500]
    metrics: [linear]
    versus: B-Twins lambda=0.005
    rows:
      B-Twins lambda=0.005: {recipe: barlow_twins}
      B-Twins lambda=0.01: {recipe: barlow_twins, set: [method_kwargs.lamb=0.01]}
      B-Twins lambda=0.1: {recipe: barlow_twins, set: [method_kwargs.lamb=0.1]}
      B-Twins autoencoder G: {recipe: barlow_twins_autoencoder}
      B-Twins Gaussian G: {recipe: barlow_twins_gaussian}
