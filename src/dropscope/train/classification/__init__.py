"""What the counter and the viability classifier share: data sets, cross-validation, calibration and the report."""
