# RevNet-38 on CIFAR-10, by the recipe of Gomez et al.
#   python train.py --experiment=revnet_cifar10 --config_file=configs/revnet_cifar10.yaml
task:
  model:
    num_classes: 10
    input_size: [32, 32, 3]
    backbone:
      type: revnet
      revnet:
        model_id: 38
        layout: paper
        stem: cifar
        backprop: reverse
  losses:
    l2_weight_decay: 2.0e-4
    label_smoothing: 0.0
  train_data:
    tfds_data_dir: ''  # TFDS's own folder by default.
    global_batch_size: 100
    aug_pad: 4
    aug_rand_hflip: true
  validation_data:
    tfds_data_dir: ''  # TFDS's own folder by default.
    global_batch_size: 100
trainer:
  train_steps: 80000
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise:
        boundaries: [40000, 60000]
        values: [0.1, 0.01, 0.001]
