title: "Table 1: methods compared"
scales:
  smoke: {detection_rows: [B-Twins, GUESS-1]}
parts:
  - datasets: [cifar10, cifar100, tiny_imagenet, imagenet]
    detection: {imagenet: [voc0712, coco]}
    versus: B-Twins
    rows:
      Untrained: {recipe: barlow_twins, untrained: true}
      Patches: {recipe: barlow_twins, patches: 2048}
      Patches-512: {recipe: barlow_twins, patches: 512}
      SimCLR: {recipe: simclr}
      BYOL: {recipe: byol}
      SwAV: {recipe: swav}
      SimSiam: {recipe: simsiam}
      W-MSE4: {recipe: wmse}
      B-Twins: {recipe: barlow_twins}
      B-Twins-3: {recipe: barlow_twins, blocks: 3}
      B-Twins-5: {recipe: barlow_twins, blocks: 5}
      GUESS-1 T=0: {recipe: guess, set: [method_kwargs.autoencoder=none]}
      GUESS-1: {recipe: guess}
      GUESS-3: {recipe: guess, blocks: 3}
      GUESS-5: {recipe: guess, blocks: 5}
      GUESS-1-E: {recipe: guess_e}
      GUESS-3-E: {recipe: guess_e, blocks: 3}
      GUESS+: {recipe: guess_plus}
      GUESS+-3: {recipe: guess_plus, blocks: 3}
