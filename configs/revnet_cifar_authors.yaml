# RevNet-38 on CIFAR as Gomez et al.'s code trains it (github.com/renmengye/revnet-public).
#   python train.py --experiment=revnet_cifar10 --config_file=configs/revnet_cifar_authors.yaml
# It serves revnet_cifar100 too. The schedule, batch and weight decay are the experiment's own.
task:
  subtract_mean_image: true
  model:
    backbone:
      type: revnet
      revnet:
        kernel_initializer: he_fan_out
    kernel_initializer: lecun_uniform  # Of the last, dense layer.
    norm_activation:
      norm_epsilon: 0.001
      norm_momentum: 0.99
  train_data:
    aug_pad: 2
    stddev: [255]
  validation_data:
    stddev: [255]
