"""Our MONAI Label app. Importing this package first makes MONAI Label importable."""

from lesionseg.label.compat import import_monai_label

import_monai_label()
