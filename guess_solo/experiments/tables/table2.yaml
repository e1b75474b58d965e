title: "Table 2: transfer to another data set"
parts:
  - datasets: [tiny_imagenet, imagenet]
    transfer: [cifar10, cifar100]
    metrics: [linear]
    versus: B-Twins
    rows:
      SimCLR: {recipe: simclr}
      BYOL: {recipe: byol}
      SwAV: {recipe: swav}
      SimSiam: {recipe: simsiam}
      W-MSE4: {recipe: wmse}
      B-Twins: {recipe: barlow_twins}
      GUESS-1: {recipe: guess}
      GUESS-3: {recipe: guess, blocks: 3}
      GUESS-5: {recipe: guess, blocks: 5}
      GUESS-1-E: {recipe: guess_e}
