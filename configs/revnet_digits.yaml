# RevNet-38 on scikit-learn's digits. Needs no download.
#   python train.py --experiment=revnet_digits --config_file=configs/revnet_digits.yaml
task:
  model:
    num_classes: 10
    input_size: [8, 8, 1]
    backbone:
      type: revnet
      revnet:
        model_id: 38
        layout: paper
        stem: cifar
        backprop: reverse
  losses:
    l2_weight_decay: 5.0e-4
    label_smoothing: 0.1
  train_data:
    sklearn_name: digits
    global_batch_size: 64
    aug_pad: 1
    aug_rand_hflip: false
  validation_data:
    sklearn_name: digits
    global_batch_size: 64
trainer:
  train_steps: 1000
  optimizer_config:
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.1
        decay_steps: 1000
