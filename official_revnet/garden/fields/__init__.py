"""The fields that the plugin adds to Model Garden's configs."""
