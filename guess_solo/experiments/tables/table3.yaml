title: "Table 3: convergence"
parts:
  - datasets: [imagenet]
    epochs: [200, 800]
    metrics: [linear]
    versus: B-Twins
    rows:
      SimCLR: {recipe: simclr}
      BYOL: {recipe: byol}
      SwAV: {recipe: swav}
      SimSiam: {recipe: simsiam}
      W-MSE4: {recipe: wmse}
      B-Twins: {recipe: barlow_twins}
      GUESS-5: {recipe: guess, blocks: 5}
      GUESS-1-NP: {recipe: guess, set: [method_kwargs.ae_pretrain_epochs=0]}
