"""What encoders, erasers and CCA share: their record, their files and the adversaries."""
