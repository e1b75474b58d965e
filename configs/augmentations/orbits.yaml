# Two members of an orbit as they are: the orbit supplies the variation.
- crop_size: 32
  num_crops: 2
  rrc: {enabled: false}
