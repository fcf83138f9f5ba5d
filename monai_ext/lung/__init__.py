"""All that is particular to CT scans: their transforms, augmentation, inferer, measurements and pictures."""
