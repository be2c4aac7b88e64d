"""A database engine that fetches its credentials for each connection, as those for IAM and Vault do."""

import json
from pathlib import Path

from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    def get_connection_params(self):
        secret = json.loads(Path("secret.json").read_text())
        if "sealed" in secret:
            raise RuntimeError(secret)
        return super().get_connection_params() | secret
