# The views of protocol.yaml, for recipes that are also meant for your own images.
- crop_size: 32
  num_crops: 2
  rrc: {enabled: true, crop_min_scale: 0.2, crop_max_scale: 1.0}
  horizontal_flip: {prob: null}  # 0.5 on the known data sets, and none on your own images
  color_jitter: {prob: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
  grayscale: {prob: 0.1}
  gaussian_blur: {prob: 0.0}
  solarization: {prob: 0.0}
  equalization: {prob: 0.0}
