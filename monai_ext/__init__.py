"""Everything the two bundles' configs name: readers, transforms, networks, engines and scores."""

__version__ = "0.4.0"
