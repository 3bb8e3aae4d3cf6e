"""What the covariates do, and which of them matter."""
