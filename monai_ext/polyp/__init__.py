"""All that is particular to endoscopy frames: their transforms, augmentation, measurements and pictures."""
