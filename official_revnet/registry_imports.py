"""Importing this plugs RevNet into Model Garden, before or after Model Garden's own imports.

For Model Garden's own trainer: `--gin_params='import official_revnet.registry_imports'`.
"""

from official_revnet.garden import registration

registration.register()
