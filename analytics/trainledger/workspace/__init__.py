"""What users store: imports, corrections and the tables over them."""

from trainledger.workspace.importing import Imported
from trainledger.workspace.manifests import Import, StoredSource
from trainledger.workspace.store import CorrectionRefused, RereadRefused, Workspace
from trainledger.workspace.uploads import upload_path

__all__ = [
    "CorrectionRefused",
    "Import",
    "Imported",
    "RereadRefused",
    "StoredSource",
    "Workspace",
    "upload_path",
]
