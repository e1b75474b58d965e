# How the rates in scales.yaml are chosen. It leaves the test split alone.
title: Learning rates
validation: 0.1
parts:
  - datasets: [cifar10]
    versus: B-Twins rate=0.001
    rows:
      SimCLR rate=0.0003: {recipe: simclr, rate: 0.0003}
      SimCLR rate=0.001: {recipe: simclr, rate: 0.001}
      SimCLR rate=0.003: {recipe: simclr, rate: 0.003}
      BYOL rate=0.0003: {recipe: byol, rate: 0.0003}
      BYOL rate=0.001: {recipe: byol, rate: 0.001}
      BYOL rate=0.003: {recipe: byol, rate: 0.003}
      SwAV rate=0.0003: {recipe: swav, rate: 0.0003}
      SwAV rate=0.001: {recipe: swav, rate: 0.001}
      SwAV rate=0.003: {recipe: swav, rate: 0.003}
      SimSiam rate=0.0003: {recipe: simsiam, rate: 0.0003}
      SimSiam rate=0.001: {recipe: simsiam, rate: 0.001}
      SimSiam rate=0.003: {recipe: simsiam, rate: 0.003}
      W-MSE4 rate=0.0003: {recipe: wmse, rate: 0.0003}
      W-MSE4 rate=0.001: {recipe: wmse, rate: 0.001}
      W-MSE4 rate=0.003: {recipe: wmse, rate: 0.003}
      B-Twins rate=0.0003: {recipe: barlow_twins, rate: 0.0003}
      B-Twins rate=0.001: {recipe: barlow_twins, rate: 0.001}
      B-Twins rate=0.003: {recipe: barlow_twins, rate: 0.003}
      GUESS-1 rate=0.0003: {recipe: guess, rate: 0.0003}
      GUESS-1 rate=0.001: {recipe: guess, rate: 0.001}
      GUESS-1 rate=0.003: {recipe: guess, rate: 0.003}
      GUESS-1-E rate=0.0003: {recipe: guess_e, rate: 0.0003}
      GUESS-1-E rate=0.001: {recipe: guess_e, rate: 0.001}
      GUESS-1-E rate=0.003: {recipe: guess_e, rate: 0.003}
      GUESS+ rate=0.0003: {recipe: guess_plus, rate: 0.0003}
      GUESS+ rate=0.001: {recipe: guess_plus, rate: 0.001}
      GUESS+ rate=0.003: {recipe: guess_plus, rate: 0.003}
