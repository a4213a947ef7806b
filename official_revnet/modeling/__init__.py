"""The RevNet backbone and its parts, as `tf_keras` layers."""
