"""RevNet from the paper's equations, in plain float64 ops. It shares no code with the package."""

import tensorflow as tf

BOTTLENECK_IDS = (56, 104, 164)


class Reference:
    """Holds copies of a model's weights by name, and insists that each is used."""

    def __init__(self, model, model_id, layout, stem, repeats, momentum=0.99, epsilon=1e-3):
        self.weights = {
            _name(weight): tf.cast(weight.numpy(), tf.float64) for weight in model.weights
        }
        assert len(self.weights) == len(model.weights)
        self.trainable = [self.weights[_name(weight)] for weight in model.trainable_weights]
        self._bottleneck = model_id in BOTTLENECK_IDS
        self._paper = layout == "paper"
        self._stem, self._repeats = stem, repeats
        self._momentum, self._epsilon = momentum, epsilon
        # Keras corrects the moving variance for bias, except in float64.
        self.unbiased = model.weights[0].dtype != tf.float64
        self.moving_statistics = {}
        self.frozen = False

    def l2(self):
        return sum(tf.reduce_sum(w**2) for name, w in self.weights.items() if "kernel" in name)

    def __call__(self, images):
        self._used = set()
        x = self._conv("stem/conv", tf.cast(images, tf.float64), 1 + (self._stem == "imagenet"))
        x = self._norm_relu("stem/norm", x)
        if self._stem == "imagenet":
            x = tf.nn.max_pool2d(x, 3, 2, "SAME")
        outputs = {}
        for stage, repeats in enumerate(self._repeats):
            level = stage + (2 if self._stem == "imagenet" else 0)
            for unit in range(repeats):
                x = self._unit(f"revblock_group_{level}/unit_{unit}", x, stage, unit)
            outputs[str(level)] = x
        if "head/logits/kernel" in self.weights:
            pooled = tf.reduce_mean(self._norm_relu("head/norm", x), [1, 2])
            outputs = pooled @ self._get("head/logits/kernel") + self._get("head/logits/bias")
        assert self._used == set(self.weights)
        return outputs

    def _unit(self, name, x, stage, unit):
        stride = 2 if stage and not unit else 1
        garden_norms = stage > 0 and unit == 0
        x1, x2 = tf.split(x, 2, -1)
        f = self._inner(f"{name}/f", x2, stride, (stage or unit) if self._paper else garden_norms)
        y1 = self._shortcut(f"{name}/projection_1", x1, f, stride) + f
        g = self._inner(f"{name}/g", y1, 1, self._paper or garden_norms)
        return tf.concat([y1, self._shortcut(f"{name}/projection_2", x2, f, stride) + g], -1)

    def _inner(self, name, x, stride, norm_first):
        if norm_first:
            x = self._norm_relu(f"{name}/norm_0", x)
        x = self._conv(f"{name}/conv_1", x, stride)
        for index in (1, 2) if self._bottleneck else (1,):
            x = self._norm_relu(f"{name}/norm_{index}", x)
            x = self._conv(f"{name}/conv_{index + 1}", x, 1)
        return x

    def _shortcut(self, name, x, like, stride):
        if x.shape == like.shape and stride == 1:
            return x
        if self._paper and self._bottleneck:
            return self._conv(f"{name}/conv", x, stride)
        extra = like.shape[-1] - x.shape[-1]
        x = tf.nn.avg_pool2d(x, stride, stride, "SAME")
        return tf.pad(x, [[0, 0], [0, 0], [0, 0], [extra // 2, extra - extra // 2]])

    def _conv(self, name, x, stride):
        return tf.nn.conv2d(x, self._get(f"{name}/kernel"), stride, "SAME")

    def _norm_relu(self, name, x):
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        count = x.shape[:-1].num_elements()
        reported = variance * count / (count - 1) if self.unbiased else variance
        for key, value in ((f"{name}/moving_mean", mean), (f"{name}/moving_variance", reported)):
            self.moving_statistics[key] = (
                self._momentum * self._get(key) + (1 - self._momentum) * value
            )
        if self.frozen:
            mean, variance = self._get(f"{name}/moving_mean"), self._get(f"{name}/moving_variance")
        normalized = (x - mean) / tf.sqrt(variance + self._epsilon)
        return tf.nn.relu(normalized * self._get(f"{name}/gamma") + self._get(f"{name}/beta"))

    def _get(self, name):
        self._used.add(name)
        return self.weights[name]


def moving_statistics(model):
    return {_name(weight): weight for weight in model.weights if "moving" in weight.name}


def jiggle(model):
    """Moves scales and offsets off 1 and 0, where mistakes can hide."""
    for weight in model.weights:
        if weight.shape.rank == 1:
            weight.assign_add(tf.random.uniform(weight.shape, -0.3, 0.3, weight.dtype))


def _name(weight):
    return weight.name.removesuffix(":0")
