# Digits have no colour, and a flip or a small crop would change their class.
- crop_size: 16
  num_crops: 2
  rrc: {enabled: true, crop_min_scale: 0.6, crop_max_scale: 1.0}
  color_jitter: {prob: 0.8, brightness: 0.4, contrast: 0.4}
