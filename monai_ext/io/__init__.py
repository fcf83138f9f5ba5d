"""Readers turn a file into a checked image or volume on its own grid; writers take a mask on that grid."""
