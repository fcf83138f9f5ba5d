"""The bundle folders, installed as ``lesionseg_bundles`` so that they travel with the code."""
