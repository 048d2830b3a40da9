"""Stands in for AWS's package of this name, which a current Python cannot install. AWS's own comes first."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)[::-1]
