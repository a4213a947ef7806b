"""The five networks of Gomez et al., as settings for `RevNetClassifier`."""

from official_revnet.modeling.classifier_config import HParams

__all__ = [
    "HParams",
    "get_hparams_cifar_38",
    "get_hparams_cifar_110",
    "get_hparams_cifar_164",
    "get_hparams_imagenet_56",
    "get_hparams_imagenet_104",
]


def get_hparams_cifar_38() -> HParams:
    return _cifar(38)


def get_hparams_cifar_110() -> HParams:
    return _cifar(110)


def get_hparams_cifar_164() -> HParams:
    return _cifar(164)


def get_hparams_imagenet_56() -> HParams:
    return _imagenet(56)


def get_hparams_imagenet_104() -> HParams:
    return _imagenet(104)


def _cifar(model_id: int) -> HParams:
    return HParams(
        model_id, stem="cifar", image_size=32, n_classes=10, batch_size=100, weight_decay=2e-4
    )


def _imagenet(model_id: int) -> HParams:
    return HParams(
        model_id, stem="imagenet", image_size=224, n_classes=1000, batch_size=256, weight_decay=1e-4
    )
